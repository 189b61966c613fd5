// The files of a recording, and the recorder's functions for Python. Users keep these files, so
// docs/reference/formats.md describes them, and any change needs a new kRecordingFormat.
#pragma once

#include "abi/exports.h"

namespace gdb_torch {

constexpr Word kRecordingFormat = 1;
constexpr uint32_t kNoStep = 0xffffffff;
constexpr uint16_t kNoPosition = 0xffff;

// The file `calls` is an array of these, in the order in which the calls ended.
struct RecordedCall {
  Word scalars;  // A digest of its name and its scalars. It is written last, and is never 0.
  Word given;    // A digest of the tensors that it has read.
  Word results;  // A digest of those that it has written.
  Word solid;    // The same without any that may have unwritten elements, or 0 if none is left.
  Word random;   // A digest of the generator's state before it, or 0 if it has drawn nothing.
  Word details;  // Where its CallDetails are in the file `details`.
  uint32_t place, step;
};

// Those of the other kind of device are 0.
struct CallSettings {
  Word threads : 16;
  Word matmul_precision : 2;  // That of float32: full, TF32 or bfloat16.
  Word convolution_precision : 2;
  Word autocast : 1;
  Word deterministic_algorithms : 1;
  Word mkldnn : 1;
  Word flush_denormal : 1;
  Word grad_mode : 1;
  Word is_on_gpu : 1;
  Word cudnn : 1;
  Word cudnn_benchmark : 1;
  Word cudnn_deterministic : 1;
};

// Its inputs follow, and then its results and its scalars.
struct CallDetails {
  Word ordinal;  // Its number among the calls of its name that the process has begun, from 1.
  Word seed;     // That of the generator, if it has drawn.
  CallSettings settings;
  uint32_t input_count, result_count, scalar_count;
  uint32_t makes_empty : 1;
  uint32_t adopts_data : 1;
  uint32_t is_collective : 1;
  uint32_t is_foreign : 1;
  uint32_t is_compiled : 1;
  uint32_t has_own_generator : 1;
  uint32_t has_unseen_input : 1;  // Such as a sparse tensor, or an object of Python's.
};

// Its sizes follow.
struct RecordedTensor {
  Word fingerprint;
  Word writer;        // 1 more than the position of the call that last wrote its storage, or 0.
  uint32_t offset;    // A digest of where it begins in its storage.
  uint32_t strides;   // A digest of those.
  uint16_t argument;  // A result has kNoPosition, unless it is an argument that was written.
  uint16_t item;      // Its position in a list, or among the results.
  uint32_t dtype : 8;
  uint32_t dims : 8;
  uint32_t has_fingerprint : 1;
  uint32_t is_read : 1;  // Of some inputs a call needs only the shape.
  uint32_t is_whole : 1;
  uint32_t is_lent : 1;  // Whether NumPy or some other code has its storage's address.
  uint32_t may_be_unwritten : 1;
};

struct RecordedScalar {
  Word value;
  uint32_t tag;  // A Tag. A text takes one of these for each 8 of its first bytes.
  uint16_t argument, item;
};

// A copy of one tensor of the call that is to be saved. It is in row-major order.
struct SavedTensor {
  View view;
  Word is_result;
  uint16_t argument, item;
};

struct RecorderRequest {
  Word first_step, last_step;
  Word saved_call;  // The `ordinal` of the call of `saved_name` to copy the tensors of, or 0.
};

struct RecorderState {
  Word calls;
  Word captured_calls;          // Those that have gone into a CUDA graph, and are not recorded.
  const char* obstacle;         // Why the recording has ended too soon, or null.
  const char* saved_signature;  // It is null until that call has ended.
  const SavedTensor* saved;
  Word saved_count;
  char folder[4096];  // It is empty until the process has made a call.
};

// Each process makes a folder whose path begins with `prefix`. `catch_up` is called in the main
// thread, soon after a call at a new place or any other change that it should know of.
GDB_TORCH_EXPORT RecorderState* gdb_torch_record(
    const char* prefix, const RecorderRequest* request, const char* saved_name, PyObject* catch_up);

// The number of a place that has not been asked for yet, or 0.
GDB_TORCH_EXPORT Word gdb_torch_take_new_place();

// No later call is recorded. If it `waits`, those that a GPU has yet to finish are.
GDB_TORCH_EXPORT void gdb_torch_end_recording(Word waits);

}  // namespace gdb_torch
