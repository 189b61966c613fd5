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
};

// The listener is given a BadCall. The counts, of the calls that fit, also stand for the watch.
// One that `hears_every_call` is given each that it could make again, and counts those itself.
GDB_TORCH_EXPORT Counts* gdb_torch_watch_calls(
    const char* pattern, Listener on_bad_call, Word hears_every_call);

// No watch hears any later call of this thread.
GDB_TORCH_EXPORT void gdb_torch_leave_thread_unwatched();

// The byte is set when a call fits, however the process then ends.
GDB_TORCH_EXPORT void gdb_torch_mark_at_call(Counts* watch, char* mark);
GDB_TORCH_EXPORT void gdb_torch_end_watch(Counts* watch);

}  // namespace gdb_torch
