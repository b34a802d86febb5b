// Storing, drawing and reading rows. Each gives the very bits of its twin in Python.

#define AT(type, address) (*(type*)(address))

// Kept from being fused with a later addition, since NumPy rounds both.
INLINE double product(double a, double b) {
  volatile double rounded = a * b;
  return rounded;
}

struct Rings {
  char* rows;
  Word* added;
  Word num_envs, capacity, row_bytes;
  Word reward, terminated, truncated, next_obs, obs_bytes;  // where they lie in a row
};

struct Add {
  Rings rings;
  const char* source;  // a row of each env
};

extern "C" int add_rows(const Add* add) {
  const Rings r = add->rings;
  for (Word env = 0; env < r.num_envs; env++) {
    char* place = r.rows + (env * r.capacity + r.added[env]++ % r.capacity) * r.row_bytes;
    __builtin_memcpy(place, add->source + env * r.row_bytes, r.row_bytes);
  }
  return 0;
}

struct Draw {
  Rings rings;
  const double* uniform;
  Word* indices;
  Word count;
  Word* ends;           // for each env, the rows stored up to its ring's end, and then its `added`
  const Word* allowed;  // the rows to draw from, if not all
  Word allowed_count;
};

extern "C" int draw_rows(const Draw* given) {
  const Draw d = *given;
  const Rings r = d.rings;
  Word* const summed = d.ends + r.num_envs;
  if (__builtin_memcmp(summed, r.added, r.num_envs * sizeof(Word))) {
    for (Word env = 0, sum = 0; env < r.num_envs; env++)
      d.ends[env] = sum += least(summed[env] = r.added[env], r.capacity);
  }
  Word total = d.ends[r.num_envs - 1];
  const bool has_gaps = r.num_envs > 1 && total < r.num_envs * r.capacity;
  if (d.allowed) total = d.allowed_count;
  if (!total) return 1;
  for (Word n = 0; n < d.count; n++) {
    Word index = d.uniform[n] * total;
    if (d.allowed) {
      index = d.allowed[index];
    } else if (has_gaps) {
      Word env = 0;  // the first whose rows end after the index
      for (Word span = r.num_envs; span > 1; span -= span / 2)
        env += d.ends[env + span / 2 - 1] <= index ? span / 2 : 0;
      index += env * r.capacity - (env ? d.ends[env - 1] : 0);
    }
    d.indices[n] = index;
  }
  return 0;
}

struct Read {
  Rings rings;
  const Word* indices;
  Word count;
  char* batch;
  char* discounts;
  Word discount_stride, n_step;
  const double* powers;  // of gamma, from 0 to n_step
  const bool* breaks;    // further rows that do not lead to the next, if any
};

extern "C" int read_rows(const Read* given) {
  const Read d = *given;
  const Rings r = d.rings;
  for (Word n = 0; n < d.count; n++) {
    if (d.indices[n] < 0 || d.indices[n] >= r.num_envs * r.capacity) return 1;
    const char* row = r.rows + d.indices[n] * r.row_bytes;
    for (Word line = 0; line < least(d.n_step * r.row_bytes, 256); line += 64)
      __builtin_prefetch(row + line);
  }
  for (Word n = 0; n < d.count; n++) {
    Word index = d.indices[n], steps = 1;
    const char* last = r.rows + index * r.row_bytes;
    char* out = d.batch + n * r.row_bytes;
    __builtin_memcpy(out, last, r.row_bytes);
    if (d.n_step > 1) {
      const Word env = r.num_envs > 1 ? index / r.capacity : 0, start = env * r.capacity;
      const Word newest = start + (r.added[env] - 1) % r.capacity;
      double reward = AT(float, last + r.reward);
      for (; steps < d.n_step && index != newest; steps++) {
        if (last[r.terminated] || last[r.truncated] || (d.breaks && d.breaks[index])) break;
        index = index + 1 < start + r.capacity ? index + 1 : start;
        last = r.rows + index * r.row_bytes;
        reward += product(d.powers[steps], AT(float, last + r.reward));
      }
      AT(float, out + r.reward) = reward;
      out[r.terminated] = last[r.terminated], out[r.truncated] = last[r.truncated];
      __builtin_memcpy(out + r.next_obs, last + r.next_obs, r.obs_bytes);
    }
    AT(float, d.discounts + n * d.discount_stride) = last[r.terminated] ? 0 : d.powers[steps];
  }
  return 0;
}

struct Take {
  char* to;
  const char* const* from;  // where the address of the rows lies, which may change
  const Word* chosen;
  Word count, row_bytes;
};

extern "C" int take_rows(const Take* given) {
  const Take t = *given;
  for (Word n = 0; n < t.count; n++)
    __builtin_memcpy(t.to + n * t.row_bytes, *t.from + t.chosen[n] * t.row_bytes, t.row_bytes);
  return 0;
}

struct Sums {
  double* values;
  const double* decays;
  Word count;
};

// From the last to the first, each value gains its decay times the one after it.
extern "C" int add_up_backwards(const Sums* sums) {
  double total = 0;
  for (Word n = sums->count - 1; n >= 0; n--)
    sums->values[n] = total = sums->values[n] + product(sums->decays[n], total);
  return 0;
}
