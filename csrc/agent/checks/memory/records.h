// What Python reads and calls of the memory check. Change kMemoryFormat with the records.
#pragma once

#include "abi/exports.h"

namespace gdb_torch {

constexpr Word kMemoryFormat = 2;
constexpr size_t kMostBlocks = 1 << 18;
constexpr size_t kMostHops = 4;

enum class BlockState : Word {
  kUnused,
  kLive,
  kCached,  // It has been freed, and waits for another tensor.
  kClosed,  // It has been freed, and any access to it faults.
};

// Each block of the table begins with one.
struct Allocation {
  BlockState state;
  Bytes memory;           // All that is mapped for it.
  Word guard;             // How many unmapped bytes lie on each side of that, or 0.
  Bytes tensor;           // The storage's own bytes.
  int64_t gpu;            // Its number, or -1 for the host.
  Word sequence;          // The log's, when it was made.
  Word is_maker_running;  // Whether the extension's call, or the operator, that made it still runs.
  View view;              // The first tensor that was seen in it.
  Site made, freed;
};

enum class MistakeKind : Word {
  kNone,
  kWriteOutside,
  kReadOutside,
  kUnwritten,
  kChangedInput,
  kWritePastSharedMemory,
  kResultInFreedMemory,
  kResultOnStack,
};

struct Mistake {
  MistakeKind kind;
  Word is_by_running_call;  // Otherwise it happened at some time before.
  char* address;            // Of the first byte, or element, that offends.
  Word count;               // How many bytes or elements do.
  int64_t argument;         // The position of the tensor among the call's arguments, or -1.
  Word is_result;
  Allocation allocation;
  View view;
  OnlyKernel kernel;
  // The rest are for unwritten elements.
  const CallRecord* record;  // That of the call that left them, or that was given them.
  Word was_input;
  Sink sink;
  const void* sink_storage;
  Word hop_count;
  const char* hops[kMostHops];  // The latest calls that they have passed through.
};

struct CheckedMemory {
  Word format, block_words, block_count;
  void* blocks;  // It is null until the check starts.
  const Mistake* mistake;
};

struct Totals {
  Word in_use, peak_in_use;  // The tensors' bytes, rounded as torch's own allocator does.
  Word held, peak_held;      // All the memory of the blocks.
};

// The signatures of calls that the closing lines name. Each may be null.
struct Suspects {
  // The first extension's call that may have made NaN by reading a pattern.
  const char* maker_of_nan;
  // The first operator that has lost unwritten elements, and the call that had left them.
  const char *lost_in, *maker_of_lost;
};

GDB_TORCH_EXPORT CheckedMemory gdb_torch_memory;

// What it has examined are the calls of extensions.
GDB_TORCH_EXPORT const Counts* gdb_torch_memory_coverage();

// Call this before gdb_torch_start.
GDB_TORCH_EXPORT void gdb_torch_check_memory(size_t budget, bool at_start, bool is_exact);
GDB_TORCH_EXPORT bool gdb_torch_check_gpu_memory();

// The first takes that method of torch.Tensor, and the second a TensorImpl.
GDB_TORCH_EXPORT void gdb_torch_listen_to_lists(PyObject* tolist);
GDB_TORCH_EXPORT void gdb_torch_note_saving(void* tensor);

GDB_TORCH_EXPORT void gdb_torch_count_pools(int change);

// `number` is a GPU's, or -1 for the host.
GDB_TORCH_EXPORT void gdb_torch_memory_totals(int number, Totals* totals, bool resets_peaks);
GDB_TORCH_EXPORT void gdb_torch_empty_cache();

// Makes the last sweep, and notes an allocator that has kept its tensors from the check.
GDB_TORCH_EXPORT void gdb_torch_finish_memory_check(bool has_used_gpu, Suspects* suspects);

}  // namespace gdb_torch
