// All that the memory check keeps between calls.
#pragma once

#include <c10/core/StorageImpl.h>

#include <chrono>
#include <map>
#include <memory>
#include <unordered_set>

#include "checks/memory/records.h"
#include "checks/memory/time_ration.h"
#include "core/report.h"
#include "hooks/imports.h"

namespace gdb_torch {

struct Block;
class GuardedHeap;

using Allocate = c10::DataPtr (*)(c10::Allocator*, size_t);
using RecordStream = void (*)(c10::Allocator*, const c10::DataPtr&, c10::Stream);

// Its lock is for all of this, for every heap, and for the table of blocks.
struct MemoryState final : Part {
  MemoryState() : Part(Level::kAllocator) {}

  bool guards_start = false;    // Whether a tensor begins where its mapping does instead.
  bool guards_exactly = false;  // Whether a tensor gives up alignment to end at its guard.
  size_t padding_budget = 0;    // How many bytes the mappings of smaller tensors may waste.

  // Whether code that is not torch's has been loaded, or has got a tensor.
  std::atomic<bool> has_other_code{false};
  NewLibraries unexamined_libraries;

  Counts& coverage = shared_counts();
  Suspects suspects{};

  std::map<int, GuardedHeap*> heaps;  // By the GPU's number, or -1.
  Word latest_serial = 0;             // Of a block.
  std::atomic<uint32_t> fillers_used{0};
  std::atomic<int> pools_in_use{0};  // Memory that is directed to a pool is torch's.
  std::atomic<std::chrono::steady_clock::time_point> next_sweep{};
  TimeRation time_for_elements;

  // A weak reference keeps another storage from getting the address of one that has been counted.
  std::unordered_set<c10::StorageImpl*> counted_outsiders;
  size_t outsiders_at_next_purge = 64;
  NewLibraries unheard_libraries;  // Those whose calls of free are not heard yet.

  // These are set as the check starts, and need no lock.
  Allocate torchs_host_allocate = nullptr, torchs_gpu_allocate = nullptr;
  c10::DeleterFnPtr torchs_host_free = nullptr;
  RecordStream torchs_record_stream = nullptr;
  std::vector<Bytes> torchs_code;
  void* (*named_shared_memory_of)(const c10::DataPtr&) = nullptr;  // It is libshm's.
  void (*on_new_block)(Block&) = nullptr;
};

inline MemoryState& memory_state = runtime.make<MemoryState>();

}  // namespace gdb_torch
