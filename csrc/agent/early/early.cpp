// The table of breakpoints. The agent includes this file. It is also a library of its own, for the
// lines that run before torch is imported.
#include "abi/breakpoints.h"

namespace gdb_torch {

Breakpoints gdb_torch_breakpoints{};

[[gnu::noinline]] void gdb_torch_at_breakpoints(Word reached, StopReason reason) {
  asm volatile("" ::"r"(reached), "r"(reason) : "memory");
}

}  // namespace gdb_torch
