// Sharing a kernel's units of work among threads. The threads themselves are in runtime.cpp.

typedef long long Word;  // what Python fills structs with. On Windows, a long is shorter.
typedef void (*Work)(char** at, long begin, long end);

struct Team {
  Word threads;
  void (*share)(Word threads, Work work, char** at, Word units);
};

INLINE int share(char** at, long units, Work work) {
  const Team* team = (const Team*)at[0];
  if (team->threads > 1) team->share(team->threads, work, at, units);
  else work(at, 0, units);
  return 0;
}
