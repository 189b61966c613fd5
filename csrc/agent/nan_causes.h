// Where a NaN or an Inf has come from, and how that is worked out from one result to the next.
// gdb_torch/ipc/nan_account.py reads an account as plain memory. Change kNanFormat with it.
#pragma once

#include "blocks.h"
#include "non_finite.h"

namespace gdb_torch {

constexpr Word kNanFormat = 1;

// A call that has returned. The results of one call share it.
struct PastCall {
  std::vector<Word> record;
  const char* node = nullptr;  // The signature of the node of autograd that it ran in.
  Word node_run = 0;           // It tells one run of a node from another.
  Site forward;                // Where that node was made.
  Site backward;               // Where its pass was started.
  bool has_special_number;
};

enum class Making : Word {
  kComputed,
  kFromAConstant,  // It was one of the call's own numbers, as for a mask.
  kInTheData,      // It was in an input that no call is known to have made.
};

// A tensor that was found to hold NaN or Inf.
struct Sighting {
  const Word* record;  // It is null if there is no sighting.
  const char* node;
  Site forward, backward;
  Making making;
  int64_t argument;  // The tensor's position among the call's arguments, or -1 for a result.
  const void* storage;
  View view;
  Found found;
  int64_t source_arguments[kMostCaptured];
  Word source_dtypes[kMostCaptured], source_repeats[kMostCaptured], source_counts[kMostCaptured];
};

struct NanAccount {
  Word format;
  Sink sink;
  const void* sink_storage;
  Word skipped_steps;  // How many in a row GradScaler has skipped, if that is why it matters.
  Word is_certain;
  Sighting origin;
  Sighting in_backward;  // The call with which the backward pass took it up from the forward pass.
  Sighting mask;         // An Inf that was meant, and that the origin turned into NaN.
};

struct Cause {
  NanAccount account;
  Word step;  // The number of the origin's.
  Word node_run = 0;
  std::vector<std::shared_ptr<const PastCall>> calls;  // They own the account's records.
};

// What a storage holds. Each is null if it holds none of that.
struct Verdict {
  std::shared_ptr<const Cause> nan, inf;
  bool is_from_parts = false;  // Whether a call has written only a part. This is known at once.
};

struct Input {
  std::shared_ptr<const Verdict> verdict;
  bool is_whole;  // Otherwise what the verdict says may be in another part of the storage.

  // A later write to a part may have removed what an earlier one had put there.
  bool is_exact() const { return verdict && is_whole && !verdict->is_from_parts; }
};

// One tensor that a call has written, or one input that is new to the check.
struct Step {
  Word number;
  std::shared_ptr<const PastCall> call;
  Operand operand;
  bool is_data = false;
  std::vector<Input> inputs;
  std::shared_ptr<const Verdict> rest;  // That of the part of the storage which it has left alone.
  std::shared_ptr<Verdict> verdict;
  Search search{};
  int64_t source_arguments[kMostCaptured] = {};
  Word source_dtypes[kMostCaptured] = {};
  bool has_every_source = false;  // Whether every input's value is captured.
  Found found{};
  GpuSearches* searches = nullptr;  // It is null once `found` is known.
  GpuSearches::Ticket ticket;
};

inline Sighting sighting_of(const Step& step, Making making) {
  const PastCall& call = *step.call;
  Sighting sighting{call.record.data(),
                    call.node,
                    call.forward,
                    call.backward,
                    making,
                    step.operand.argument,
                    step.operand.storage,
                    step.operand.view,
                    step.found};
  for (size_t at = 0; at < kMostCaptured; ++at) {
    sighting.source_arguments[at] = step.search.sources[at].start ? step.source_arguments[at] : -1;
    sighting.source_dtypes[at] = step.source_dtypes[at];
    sighting.source_repeats[at] = step.search.sources[at].repeats;
    sighting.source_counts[at] = step.search.sources[at].count;
  }
  return sighting;
}

// Whether the values that made the step's first bad element are all known, and all finite.
inline bool was_made_from_finite_values(const Step& step) {
  for (size_t at = 0; at < kMostCaptured; ++at) {
    Word infinity = infinity_of(static_cast<c10::ScalarType>(step.source_dtypes[at]));
    if (infinity >> 32) infinity >>= 32;
    if (step.search.sources[at].start && (~step.found.sources[at] & infinity) == infinity) {
      return false;
    }
  }
  return step.has_every_source;
}

struct Inheritance {
  std::shared_ptr<const Cause> cause;
  bool is_whole = true;
};

// Of several, one that is in the gradients already comes first, and then the oldest.
template <typename Pick>
Inheritance inherit(const Step& step, Pick pick) {
  const auto rank = [](const Cause& cause) { return std::pair(!cause.node_run, cause.step); };
  Inheritance best;
  for (const Input& input : step.inputs) {
    const std::shared_ptr<const Cause> cause = pick(*input.verdict);
    if (cause && (!best.cause || rank(*cause) < rank(*best.cause))) best = {cause, input.is_whole};
  }
  return best;
}

// The step has found NaN or Inf. A NaN comes from a NaN, or from an Inf that nobody meant.
inline std::shared_ptr<const Cause> cause_of(const Step& step) {
  const auto is_computed = [](const auto& cause) {
    return cause && cause->account.origin.making == Making::kComputed;
  };
  Inheritance from, mask;
  if (!was_made_from_finite_values(step)) {
    if (step.found.nan_count) {
      from = inherit(step, [](const Verdict& verdict) { return verdict.nan; });
    }
    if (!from.cause) {
      from = inherit(step, [&](const Verdict& verdict) {
        return is_computed(verdict.inf) ? verdict.inf : nullptr;
      });
    }
    mask = inherit(step, [](const Verdict& verdict) { return verdict.inf; });
    if (!from.cause && !step.found.nan_count) from = mask;
  }
  const Word node_run = step.call->node_run;
  const bool takes_it_up = from.cause && node_run && !from.cause->account.origin.node &&
      (!from.cause->node_run || from.cause->node_run == node_run);
  if (from.cause && !takes_it_up && (from.is_whole || step.has_every_source)) return from.cause;
  const auto cause = from.cause ? std::make_shared<Cause>(*from.cause) : std::make_shared<Cause>();
  if (!from.cause) {
    const Making making = step.is_data  ? Making::kInTheData
        : step.call->has_special_number ? Making::kFromAConstant
                                        : Making::kComputed;
    if (mask.cause) *cause = {{}, 0, 0, mask.cause->calls};
    if (mask.cause) cause->account.mask = mask.cause->account.origin;
    cause->account.is_certain = true;
    cause->account.origin = sighting_of(step, making);
    cause->step = step.number;
  }
  if (takes_it_up) cause->account.in_backward = sighting_of(step, Making::kComputed);
  if (!from.cause || takes_it_up) {
    cause->node_run = node_run;
    cause->calls.push_back(step.call);
  }
  if (from.cause && !from.is_whole && !step.has_every_source) cause->account.is_certain = false;
  return cause;
}

inline void judge(const Step& step, bool is_searched) {
  Verdict& verdict = *step.verdict;
  if (!is_searched) {  // It only copies whole inputs.
    verdict.nan = inherit(step, [](const Verdict& input) { return input.nan; }).cause;
    verdict.inf = inherit(step, [](const Verdict& input) { return input.inf; }).cause;
  } else if (step.found.is_any()) {
    const auto cause = cause_of(step);
    if (step.found.nan_count) verdict.nan = cause;
    if (step.found.inf_count) verdict.inf = cause;
  }
  if (step.rest && !verdict.nan) verdict.nan = step.rest->nan;
  if (step.rest && !verdict.inf) verdict.inf = step.rest->inf;
}

}  // namespace gdb_torch
