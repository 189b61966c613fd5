// The files in this folder, and each check's records.h, define all that Python reads of the agent
// and all that it calls. `make bindings` writes Python's side from them.
#pragma once

#include <cstddef>
#include <cstdint>

#define GDB_TORCH_EXPORT extern "C" __attribute__((visibility("default")))
// Each check is a library of its own. agent.cpp defines the state that they all share.
#define GDB_TORCH_SHARED extern __attribute__((visibility("default")))

namespace gdb_torch {

using Word = uint64_t;

struct Bytes {
  char* start;
  size_t size;
};

}  // namespace gdb_torch
