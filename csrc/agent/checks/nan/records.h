// What Python reads and calls of the NaN check. Change kNanFormat with the records.
#pragma once

#include "abi/exports.h"

namespace gdb_torch {

constexpr Word kNanFormat = 7;
constexpr size_t kMostRivals = 3;
constexpr size_t kCapturedInputs = 3;
constexpr size_t kMostLinks = 3;
constexpr size_t kLongestTrail = 256;
constexpr size_t kMostFates = 64;
constexpr size_t kMostCarriers = 256;
constexpr size_t kMostGrowths = 4096;
constexpr size_t kLevels = 160;  // Each is a power of two, and twice the one before.
constexpr int kLevelOfOne = 32;

enum class Making : Word {
  kComputed,
  kFromAConstant,  // The program put it there, as for a mask.
  kInTheData,      // It was in memory that torch had taken over, as from NumPy or a file.
  kFromANumber,    // The call computed with a Python number that was NaN or Inf.
  kUnwritten,      // It was in an empty tensor, which no call is known to have written.
  kReceived,       // A collective wrote it, and this rank had not sent any.
  kUnseen,         // It was in an input, and nothing is known of what wrote it.
};

// An input's value at the result's first bad element.
struct Captured {
  int64_t argument = -1;
  Word dtype, offset, bits;
};

// A tensor that was found to hold NaN or Inf.
struct Sighting {
  const CallRecord* record;  // It is null if there is no sighting.
  const char* node;
  Site forward, backward;
  Site made;  // Where an empty tensor was made, or where torch took over the data.
  Making making;
  int64_t argument;  // The tensor's position among the call's arguments, or -1 for a result.
  const void* storage;
  View view;
  Word is_nan, count, first, last, is_negative;
  Word has_every_value;
  Captured values[kCapturedInputs];
  Word moment;  // The number of its call's first Derivation.
};

// What has become of a call's input since.
enum class Fate : Word {
  kUnknown,
  kUnchanged,
  kOpen,  // No call has written it, but NumPy or another process may have.
  kGone,  // It has been freed.
};

struct ArgumentFate {
  const void* storage;  // Its StorageImpl.
  Fate fate;
};

// One input of a call.
struct Link {
  const void *storage, *data;  // Its StorageImpl, and where that had its bytes.
  int64_t gpu;                 // It is -1 for the host.
  int64_t argument;
  Word is_number, bits;  // A Python number has its value here.
  Word source;           // The number of the Derivation that had last written its storage, or 0.
  Fate fate;
  Word copy_number;
  const char* copy;  // The view's bytes as the call had them, in the host's memory, or null.
  View view;         // It comes last. See checks/nan/trail.h.
};

// One tensor that a call has written, and the first few that it was computed from.
struct Derivation {
  Word number;
  const CallRecord* record;
  View result;
  Word input_count;
  Link inputs[kMostLinks];
};

struct Moment {
  uint32_t passes;  // Which backward pass it was in, or just before. The first is 1.
  uint32_t step;
};

// When the greatest magnitude in a loss, or in a module's gradients, first got to each level.
struct Growth {
  Event event;  // A call that tells whose it is.
  Word is_loss;
  Word has_gaps;  // Whether a search has failed.
  Moment first;   // When it was first measured.
  Word level_count;
  Moment reached[kLevels];
};

struct NanAccount {
  Word format;
  Sink sink;
  const void* sink_storage;
  Word is_nan_at_sink;
  Word skipped_steps;     // How many in a row a loss scaler has skipped, if that is why it matters.
  Word has_unread_input;  // Whether the origin had an input that could not be searched.
  Word may_be_filler;     // Whether it may be the NaN that another check has put in fresh memory.
  Word is_ordinary;       // Whether it is the program's own constant, or an overflow of gradients.
  const char* senders;    // What the process that sent it has said of it, as JSON, or null.
  Word rival_count;
  Sighting origin;
  Sighting in_backward;  // The call with which the backward pass took it up from the forward pass.
  Sighting mask;         // An Inf that was meant, and that the origin turned into NaN.
  Sighting rivals[kMostRivals];  // It may have come from one of these instead.
  // The rest is filled in only for a mistake.
  const Derivation* trail;  // The origin's comes first, and then those that its links lead to.
  Word trail_length;
  const Growth* growths;
  Word growth_count;
  Word passes;     // How many backward passes have begun.
  Word is_scaled;  // Whether a loss scaler has multiplied the losses and the gradients.
  Word argument_count;
  ArgumentFate arguments[kMostFates];  // Those of `in_backward`'s call, or else of the origin's.
  const void* const* carriers;  // The first live StorageImpls that have got it from the origin.
  Word carrier_count;
};

// One process leaves the account of a NaN that it sends, and the one that gets it asks for that.
using Leave = void (*)(const NanAccount* account, Word parcel);
using Fetch = void (*)(Word parcel, bool may_be_late, NanAccount* account);

struct Courier {
  Leave leave;
  Fetch fetch;       // It fills in `senders` and `is_ordinary`.
  Word is_in_child;  // Whether what this process puts in shared memory is for its parent.
};

// It is null until the check has found a mistake.
GDB_TORCH_EXPORT const NanAccount* gdb_torch_nan;

GDB_TORCH_EXPORT const Counts* gdb_torch_nan_coverage();

// Call this once.
GDB_TORCH_EXPORT void gdb_torch_serve_nan_check(const Courier* courier);

// The listener is given a NanAccount. With none, the check stops the program.
GDB_TORCH_EXPORT void gdb_torch_check_nan(Listener on_mistake);
GDB_TORCH_EXPORT void gdb_torch_stop_checking_nan();

// The origin of the latest NaN that has been seen anywhere, or null.
GDB_TORCH_EXPORT const NanAccount* gdb_torch_latest_nan();

// Waits for every search. `result` is the TensorImpl of a tensor that must be finite, or null.
GDB_TORCH_EXPORT void gdb_torch_finish_nan_check(void* result);

}  // namespace gdb_torch
