// How another process of ours gets at the program's GPU memory. gdb_torch/ipc/shared_gpu.py opens
// it.
#pragma once

#include "abi/words.h"

namespace gdb_torch {

constexpr int kNoDescriptor = -1;

// One allocation. It is opened through its descriptor, or else through its handle.
struct SharedMemory {
  Word start, size;  // The size is 0 if there is none.
  int64_t descriptor;
  unsigned char handle[64];
  char bus_id[32];  // The GPU's. It is empty if the allocation is not shared.
};

// The allocations that the program has now, in no order. Only who may trace it can read them.
struct Shares {
  SharedMemory* entries;
  Word count;
};

GDB_TORCH_EXPORT Shares gdb_torch_shares;

// With no debugger, allocations are only listed. Standby calls this before one attaches.
GDB_TORCH_EXPORT void gdb_torch_share_all();

}  // namespace gdb_torch
