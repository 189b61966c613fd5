// What Python reads and calls of the watch.
#pragma once

#include "abi/exports.h"

namespace gdb_torch {

struct CallResult {
  View view;
  Word is_on_gpu;
};

struct BadCall {
  const CallRecord* record;
  Word number;       // Among the calls of the same name, from 1.
  int64_t argument;  // The position of the argument that it has written, or -1 for a result.
  Word is_nan, count;
  Word is_complex;     // Then real and imaginary parts are counted.
  int64_t given;       // The position of an argument that held NaN before the call, or -1.
  const Copy* copies;  // Of the memory that it may have changed, as it was.
  Word copy_count;
  const CallResult* results;
  Word result_count;
  Bytes random_states[2];  // Of the host's generator and of the GPU's, before the call.
  int64_t gpu;             // That GPU's number, or -1.
  const void* effects;     // It is null unless the call has been looked at for side effects.
};

// The listener is given a BadCall. The counts, of the calls that fit, also stand for the watch.
// One that `hears_every_call` is given each that it could make again, and counts those itself.
GDB_TORCH_EXPORT Counts* gdb_torch_watch_calls(
    const char* pattern, Listener on_bad_call, Word hears_every_call);

// Such a watch then hears only calls of extensions, and of those only the first few with each kind
// of input. It skips those that are seen to have side effects.
GDB_TORCH_EXPORT void gdb_torch_hear_only_first_calls(Counts* watch);

// `effects` are a BadCall's. Returns whether making that call again has changed its library's
// state.
GDB_TORCH_EXPORT bool gdb_torch_undo_side_effects(const void* effects);

// Whether the number is the address of any memory of the process's, on the host or on a GPU.
GDB_TORCH_EXPORT bool gdb_torch_is_address(Word number);

// What the tensors that this thread makes with `empty` hold.
enum class Filler : Word {
  kNone,
  kZeros,
  kOther,  // A float is 3, and an integer 1. Of a byte tensor only every eighth element is 1.
};

GDB_TORCH_EXPORT void gdb_torch_fill_fresh_memory(Word filler);

// The byte is set when a call fits, however the process then ends.
GDB_TORCH_EXPORT void gdb_torch_mark_at_call(Counts* watch, char* mark);
GDB_TORCH_EXPORT void gdb_torch_end_watch(Counts* watch);

}  // namespace gdb_torch
