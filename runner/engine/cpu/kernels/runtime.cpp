// What all graphs of a process share: the threads, and the loop that runs a sequence of calls.
#include <pthread.h>
#include <sched.h>

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_SEQ_CST)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_SEQ_CST)

INLINE bool replace(Word& place, Word from, Word to) {
  return __atomic_compare_exchange_n(&place, &from, to, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST);
}

INLINE void relax() {
#ifdef __x86_64__
  __builtin_ia32_pause();
#endif
}

enum : Word { IDLE, OFFERED, TAKEN };
constexpr Word MOST_THREADS = 64, STACK_BYTES = 8 << 20;
constexpr Word PATIENCE = 1 << 13;  // turns of waiting, or about 0.2 ms, before giving up the core

struct alignas(64) Helper {
  Word state, is_asleep;
  Work work;
  char** at;
  Word begin, end;
  pthread_mutex_t lock;
  pthread_cond_t wake;
};

static Helper helpers[MOST_THREADS];
static Word started, in_use;

static void* help(void* own) {
  Helper& self = *(Helper*)own;
  FlushDenormals flush;
  for (Word waited = 0;; waited++) {
    if (LOAD(self.state) == OFFERED && replace(self.state, OFFERED, TAKEN)) {
      self.work(self.at, self.begin, self.end);
      STORE(self.state, IDLE);
      waited = 0;
    } else if (waited < PATIENCE) {
      relax();
    } else {
      pthread_mutex_lock(&self.lock);
      STORE(self.is_asleep, 1);
      if (LOAD(self.state) != OFFERED) pthread_cond_wait(&self.wake, &self.lock);
      STORE(self.is_asleep, 0);
      pthread_mutex_unlock(&self.lock);
      waited = 0;
    }
  }
}

// A helper that cannot be started only costs time, since its part is taken back.
static void start_helper() {
  static const int forgets_at_fork = pthread_atfork(nullptr, nullptr, [] { started = in_use = 0; });
  (void)forgets_at_fork;
  Helper& helper = helpers[started++] = Helper{};
  pthread_mutex_init(&helper.lock, nullptr);
  pthread_cond_init(&helper.wake, nullptr);
  pthread_t thread;
  pthread_attr_t options;
  pthread_attr_init(&options);
  pthread_attr_setstacksize(&options, STACK_BYTES);
  pthread_attr_setdetachstate(&options, PTHREAD_CREATE_DETACHED);
  pthread_create(&thread, &options, help, &helper);
  pthread_attr_destroy(&options);
}

// Each thread gets the same stretch of every kernel, so that its data stays in its cache.
extern "C" void share_units(Word threads, Work work, char** at, Word units) {
  if (!replace(in_use, 0, 1)) return work(at, 0, units);  // another run of this process has them
  const Word parts = least(least(threads, units), MOST_THREADS);
  while (started < parts - 1) start_helper();
  for (Word part = 1; part < parts; part++) {
    Helper& helper = helpers[part - 1];
    helper.work = work, helper.at = at;
    helper.begin = units * part / parts, helper.end = units * (part + 1) / parts;
    STORE(helper.state, OFFERED);
    if (LOAD(helper.is_asleep)) {
      pthread_mutex_lock(&helper.lock);
      pthread_cond_signal(&helper.wake);
      pthread_mutex_unlock(&helper.lock);
    }
  }
  work(at, 0, units / parts);
  for (Word part = 1; part < parts; part++) {
    Helper& helper = helpers[part - 1];
    // On a crowded machine, a helper may not even have begun.
    if (replace(helper.state, OFFERED, IDLE)) work(at, helper.begin, helper.end);
    for (Word waited = 0; LOAD(helper.state) != IDLE; waited++) {
      if (waited < PATIENCE) relax();
      else sched_yield();
    }
  }
  STORE(in_use, 0);
}

// Without a function, the call is Python's to make.
struct Call {
  int (*function)(void* argument);
  void* argument;
};

// Step s is made of the calls from starts[s] up to starts[s + 1].
struct Playing {
  const Call* calls;
  const Word* starts;
  const Word* order;
  Word count, done, next_call;  // `next_call` counts within the step
};

// Returns the number of a call for Python to make, -1 at the end, or -2 if a call has failed.
extern "C" Word play(Playing* playing) {
  for (; playing->done < playing->count; playing->done++, playing->next_call = 0) {
    const Word* start = playing->starts + playing->order[playing->done];
    while (start[0] + playing->next_call < start[1]) {
      const Word number = start[0] + playing->next_call++;
      const Call call = playing->calls[number];
      if (!call.function) return number;
      if (call.function(call.argument)) return -2;
    }
  }
  return -1;
}

struct Tape {
  char* cursor;
  char* end;
};

// Moves `bytes` between a fixed place and the next stretch of a tape.
struct TapeMove {
  Tape* tape;
  char* place;
  Word bytes, writes;
};

extern "C" int move_tape(const TapeMove* move) {
  Tape& tape = *move->tape;
  if (tape.end - tape.cursor < move->bytes) return 1;
  if (move->writes) __builtin_memcpy(tape.cursor, move->place, move->bytes);
  else __builtin_memcpy(move->place, tape.cursor, move->bytes);
  tape.cursor += move->bytes;
  return 0;
}

struct RowCopy {
  char* to;
  Word to_stride;
  const char* from;
  Word from_stride, bytes, count;
};

extern "C" int copy_rows(const RowCopy* given) {
  const RowCopy copy = *given;
  for (Word n = 0; n < copy.count; n++)
    __builtin_memcpy(copy.to + n * copy.to_stride, copy.from + n * copy.from_stride, copy.bytes);
  return 0;
}

// Here `from` has a flag for each row.
extern "C" int zero_rows(const RowCopy* given) {
  const RowCopy zero = *given;
  for (Word n = 0; n < zero.count; n++)
    if (zero.from[n * zero.from_stride])
      __builtin_memset(zero.to + n * zero.to_stride, 0, zero.bytes);
  return 0;
}

struct Floats {
  const float* words;
  const Word* places;
  Word count;
};

extern "C" int check_finite(const Floats* floats) {
  int faults = 0;
  for (Word n = 0; n < floats->count; n++) faults |= floats->words[floats->places[n]] * 0 != 0;
  return faults;
}
