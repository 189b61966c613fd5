// How a check ends: in counts of what it has covered, or in one report.
#pragma once

#include <sys/mman.h>

#include <cstdio>
#include <cstdlib>

#include "core/runtime.h"

namespace gdb_torch {

// Forked children share them, so that their work is counted too.
inline Counts& shared_counts() {
  return *static_cast<Counts*>(map_guarded(sizeof(Counts), MAP_SHARED));
}

// A copy of a check's account that a write through the heap cannot reach.
template <typename Account>
const Account* kept_safe(const Account& account) {
  return new (map_array<Account>(1)) Account(account);
}

// A debugger has a breakpoint here, so that it can keep quiet about the signal.
GDB_TORCH_EXPORT void gdb_torch_before_abort();

// A debugger, or standby, treats the abort like any other stop, and finds the check's account.
[[noreturn]] inline void stop_program(const char* check) {
  std::fprintf(stderr, "gdb-torch: the %s check has found a mistake\n", check);
  for (char* mark : runtime.marks_of_finding) *mark = 1;
  runtime.has_stopped = true;
  gdb_torch_before_abort();
  std::abort();
}

// No exception can pass through an operator, so a listener has Python raise one afterwards. With
// no listener the program is stopped.
inline void deliver(const char* check, const void* account, Listener listener) {
  if (!listener) stop_program(check);
  listener(account);
}

}  // namespace gdb_torch
