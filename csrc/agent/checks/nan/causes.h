// Passes a cause on from a call's inputs to its results, going only by what their searches found.
// Where that leaves two origins it keeps both. checks/nan/tracing.h can then tell which.
#pragma once

#include <c10/util/SmallVector.h>

#include <numeric>

#include "checks/nan/records.h"
#include "core/checked_calls.h"
#include "core/non_finite.h"
#include "core/report.h"

namespace gdb_torch {

static_assert(kCapturedInputs == kMostCaptured);

// A call that has returned. The results of one call share it.
struct PastCall {
  KeptRecord record;
  Word site = 0;               // It is the same for each call from one place in the program.
  const char* node = nullptr;  // The signature of the node of autograd that it ran in.
  Word node_run = 0;           // It tells one run of a node from another.
  Site forward;                // Where that node was made.
  Site backward;               // Where its pass was started.
  Word moment = 0;             // As in a Sighting.
  bool is_in_backward = false;
  bool has_number[2] = {};  // Whether one of its numbers is of that Kind.
  bool has_unread_input = false;
  bool is_opaque = false;  // Whether nothing is known of how it works, as for an extension.
  bool is_elementwise = false, is_product = false, places_number = false, only_moves = false;
};

struct Cause {
  NanAccount account;
  Word step, site;  // The origin's.
  Word node_run = 0;
  Word parcel = 0;  // It identifies what another process may have sent. See checks/nan/sinks.h.
  bool is_meant = false;      // Whether it is an Inf that the program has made on purpose.
  bool is_overflow = false;   // Whether it is one that a loss scaler expects.
  bool is_new = false;        // Whether its place in the program had never made any before.
  bool may_be_stale = false;  // Whether its call may only have left an empty tensor's element.
  std::vector<std::shared_ptr<const PastCall>> calls;  // They own the account's records.

  Making making() const { return account.origin.making; }
  bool is_ordinary() const { return is_meant || is_overflow; }
};

using CausePtr = std::shared_ptr<const Cause>;

// What a storage, or one view of it, holds.
struct Verdict {
  bool is_known = false;       // Until then, only `is_from_parts` is.
  bool is_from_parts = false;  // Whether a call has written only a part.
  CausePtr causes[2];          // For each Kind. It is null if there is none of that.
  Word counts[2] = {};         // They are 0 if they are not known.
  bool is_all_bad = false;
  // On a GPU: the part that was written last, and what only that holds.
  std::shared_ptr<const View> last_part;
  std::shared_ptr<Verdict> of_last_part;
  bool is_scripted = false;  // Then it is never known. See checks/nan/scripts.h.
  mutable std::shared_ptr<const Verdict> in_replay;

  bool is_bad() const { return causes[kNan] || causes[kInf]; }
};

using VerdictPtr = std::shared_ptr<const Verdict>;

inline const VerdictPtr& all_finite() {
  static const auto* const only = new VerdictPtr(std::make_shared<Verdict>(Verdict{true}));
  return *only;
}

struct Input {
  VerdictPtr verdict;
  bool is_whole;  // Otherwise what the verdict says may be in another part of the storage.
  size_t count;   // Of its distinct elements.

  // A later write to a part may have removed what an earlier one had put there.
  bool is_exact() const { return verdict && is_whole && !verdict->is_from_parts; }
};

using Inputs = c10::SmallVector<Input, 3>;

// What may have written a storage, where no search could follow at once.
struct Writer {
  Making making;
  Site made;                             // For an empty tensor.
  std::shared_ptr<const PastCall> call;  // This and the rest are for a collective or a CUDA graph.
  Inputs given;
  Word parcel = 0;
};

// An input that is laid out otherwise than the result. It can be read only while its call runs.
struct LiveInput {
  View view;
  Device* device;

  // The offset of the element that the result's element at that offset was made from.
  Word offset_for(const View& result, Word position) const {
    std::vector<size_t> axes(result.dims);
    std::iota(axes.begin(), axes.end(), 0);
    std::sort(axes.begin(), axes.end(), [&](size_t one, size_t other) {
      return result.strides[one] > result.strides[other];
    });
    Word offset = 0;
    for (const size_t axis : axes) {
      if (result.sizes[axis] == 1 || !result.strides[axis]) continue;
      const Word index = position / result.strides[axis];
      position %= result.strides[axis];
      if (axis + view.dims < result.dims) continue;
      const size_t own = axis + view.dims - result.dims;
      offset += index % view.sizes[own] * view.strides[own];
    }
    return offset;
  }
};

// One tensor that a call has written, or one input that has to be searched.
struct Step {
  Word number;
  std::shared_ptr<const PastCall> call;
  Operand operand;
  std::shared_ptr<const Writer> writer;  // Only an input has one.
  Inputs inputs;
  VerdictPtr before;  // The storage's, if the call may have left some of it alone.
  VerdictPtr inner;   // What a call inside this one had put in the same storage.
  std::shared_ptr<Verdict> verdict;
  Sources sources{};
  std::unique_ptr<LiveInput> live[kMostCaptured];
  Captured values[kMostCaptured];  // Those with neither of the above have their bits already.
  bool has_every_value = false;
  bool is_searched = false;
  bool is_wider = false;  // Whether it is all of a storage, of which the call has only a part.
  bool was_empty = false;
  bool has_been_sound = false;  // Whether its place has run before, and never made any.
  bool is_first_there = false;  // Whether its place has never made any.
  Reduction search;

  void forget_live_inputs() {
    for (size_t at = 0; at < kMostCaptured; ++at) {
      if (!std::exchange(live[at], nullptr)) continue;
      values[at].argument = -1;
      has_every_value = false;
    }
  }
};

inline Sighting sighting_of(const Step& step, const PastCall& call, Kind kind, const Spot& spot) {
  Sighting seen{call.record.get(), call.node, call.forward, call.backward};
  seen.argument = &call == step.call.get() ? step.operand.argument : -1;
  seen.moment = call.moment;
  seen.storage = step.operand.storage;
  seen.view = step.operand.view;
  seen.is_nan = kind == kNan;
  seen.count = spot.count;
  seen.first = spot.first;
  seen.last = spot.last;
  seen.is_negative = spot.is_negative;
  seen.has_every_value = step.has_every_value;
  for (size_t at = 0; at < kMostCaptured; ++at) {
    seen.values[at] = step.values[at];
    if (const LiveInput* input = step.live[at].get()) {
      const Word offset = seen.values[at].offset = input->offset_for(seen.view, spot.first);
      const Word width = input->view.width;
      seen.values[at].bits = bits_at(*input->device, input->view.start + offset * width, width);
    }
    if (!step.sources[at].start) continue;
    seen.values[at].offset = step.sources[at].offset_for(spot.first);
    seen.values[at].bits = spot.sources[at];
  }
  return seen;
}

template <typename Predicate>
bool has_value(const Sighting& seen, Predicate is_wanted) {
  return std::any_of(seen.values, seen.values + kMostCaptured, [&](const Captured& value) {
    return value.argument >= 0 && is_wanted(value, format_of(value.dtype));
  });
}

inline bool is_bad_value(const Captured& value, const FloatFormat& format) {
  return format.parts && format.bad.passes(value.bits);
}

inline bool is_zero(const Captured& value, const FloatFormat& format) {
  return !(format.parts ? value.bits & format.bad.mask : value.bits);
}

inline bool is_a_loss_scale(const Captured& value, const FloatFormat& format) {
  constexpr Word kLeast = 128;
  if (!format.parts) return value.bits >= kLeast && !(value.bits & (value.bits - 1));
  const Word exponent_unit = format.infinity & -format.infinity;
  const Word one = format.infinity >> 1 & format.infinity;
  return value.bits > one && value.bits < format.infinity && value.bits % exponent_unit == 0;
}

// An overflow inside one call can show as NaN. A division by zero is none.
inline bool is_overflow(const Sighting& seen, const PastCall& call) {
  if (!call.is_in_backward) {
    return !seen.is_nan && call.is_product && seen.view.count() == 1 &&
        has_value(seen, is_a_loss_scale);
  }
  const bool is_narrow = seen.view.width == 1 || seen.view.type() == c10::ScalarType::Half;
  const bool may_hide_inf = !call.is_elementwise && is_narrow;
  return (!seen.is_nan || may_hide_inf || seen.view.width == 1) && !has_value(seen, is_zero);
}

inline Making making_of(const Step& step, Kind kind) {
  const PastCall& call = *step.call;
  if (step.writer) return step.writer->making;
  if (call.has_number[kind] && call.places_number) return Making::kFromAConstant;
  const bool uses_number = call.is_elementwise || (kind == kNan && !call.is_opaque);
  return call.has_number[kind] && uses_number ? Making::kFromANumber : Making::kComputed;
}

// The step itself is the origin of the elements in `spot`.
inline std::shared_ptr<Cause> made_by(
    const Step& step, Kind kind, const Spot& spot, const CausePtr& mask = nullptr) {
  const auto& call = step.writer && step.writer->call ? step.writer->call : step.call;
  const auto cause = std::make_shared<Cause>();
  Sighting& origin = cause->account.origin = sighting_of(step, *call, kind, spot);
  origin.making = making_of(step, kind);
  if (step.writer) origin.made = step.writer->made;
  if (step.writer) cause->parcel = step.writer->parcel;
  if (mask) {
    cause->account.mask = mask->account.origin;
    cause->calls = mask->calls;
  }
  const bool is_computed = origin.making == Making::kComputed;
  cause->account.has_unread_input = is_computed && call->has_unread_input;
  cause->account.may_be_filler =
      runtime.fills_empty_tensors && kind == kNan && is_computed && call->is_opaque;
  cause->step = step.number;
  cause->site = call->site;
  cause->node_run = call->node_run;
  cause->is_meant = kind == kInf && !is_computed && origin.making != Making::kReceived;
  cause->is_overflow = is_computed ? !mask && is_overflow(origin, *call)
                                   : origin.making == Making::kReceived && call->is_in_backward;
  cause->is_new = step.is_first_there;
  cause->may_be_stale = call->is_opaque && step.was_empty;
  cause->calls.push_back(call);
  return cause;
}

// The first node of the backward pass that gets a cause from the forward pass is noted.
inline CausePtr passed_on(const CausePtr& given, const Step& step, Kind kind, const Spot& spot) {
  const Word node_run = step.call->node_run;
  const bool takes_it_up = !step.writer && node_run && !given->account.origin.node &&
      (!given->node_run || given->node_run == node_run) && !given->is_overflow;
  if (!takes_it_up) return given;
  const auto cause = std::make_shared<Cause>(*given);
  cause->account.in_backward = sighting_of(step, *step.call, kind, spot);
  cause->node_run = node_run;
  cause->calls.push_back(step.call);
  return cause;
}

// Of several that are all true, a mistake is told first. Then one that is in the gradients
// already, and then the oldest.
inline bool comes_first(const Cause& one, const Cause& other) {
  const auto rank = [](const Cause& cause) {
    const bool is_own = cause.is_meant || cause.making() == Making::kFromAConstant;
    return std::tuple(is_own, cause.is_overflow, !cause.node_run, cause.step);
  };
  return rank(one) < rank(other);
}

// It is one of the two, and `likelier` is told first. Either may be null.
inline CausePtr one_of(const CausePtr& likelier, const CausePtr& other) {
  if (!likelier || !other) return likelier ? likelier : other;
  if (likelier == other || (likelier->is_overflow && other->is_overflow)) return likelier;
  const auto cause = std::make_shared<Cause>(*likelier);
  NanAccount& account = cause->account;
  const auto add_rival = [&](const Sighting& rival) {
    const auto is_same = [&](const Sighting& known) {
      const CallRecord &first = *known.record, &second = *rival.record;
      return first.signature == second.signature && known.node == rival.node &&
          known.making == rival.making && first.frame_count == second.frame_count &&
          std::equal(first.frames(), first.frames() + first.frame_count, second.frames());
    };
    if (is_same(account.origin) || account.rival_count == kMostRivals) return;
    if (std::any_of(account.rivals, account.rivals + account.rival_count, is_same)) return;
    account.rivals[account.rival_count++] = rival;
  };
  add_rival(other->account.origin);
  std::for_each_n(other->account.rivals, other->account.rival_count, add_rival);
  if (account.rival_count == likelier->account.rival_count) return likelier;
  cause->calls.insert(cause->calls.end(), other->calls.begin(), other->calls.end());
  cause->is_meant &= other->is_meant;
  cause->is_overflow |= other->is_overflow;
  return cause;
}

inline CausePtr either(const CausePtr& one, const CausePtr& other) {
  return one && other && comes_first(*other, *one) ? one_of(other, one) : one_of(one, other);
}

inline CausePtr given_cause(const Inputs& inputs, Kind kind) {
  CausePtr cause;
  for (const Input& input : inputs) cause = either(cause, input.verdict->causes[kind]);
  return cause;
}

// Whether it has more bad elements than its inputs explain, if each gives `repeats` of them.
inline bool has_more_than_given(const Step& step, bool repeats) {
  Word explained = 0;
  for (const Input& input : step.inputs) {
    if (!input.verdict->is_bad()) continue;
    const Word count = input.verdict->counts[kNan] + input.verdict->counts[kInf];
    if (!count) return false;
    explained += count * (repeats ? std::max<Word>(1, step.operand.view.count() / input.count) : 1);
  }
  return step.search.found[kNan].count + step.search.found[kInf].count > explained;
}

// Two places that both go wrong for the first time in one step are too unlikely to be listed.
inline bool is_surely_passed_through(const Step& step, const Cause& given) {
  return given.is_overflow || (step.has_been_sound && given.is_new);
}

// The call was given NaN or Inf. This tells whether it may have made some of its own too.
inline bool may_have_made_more(const Step& step, Kind kind, const Cause& given) {
  const PastCall& call = *step.call;
  if (step.writer && step.writer->making == Making::kReceived) {
    return has_more_than_given(step, false);
  }
  if (step.writer && step.writer->making == Making::kInTheData) return true;
  if (step.writer) return step.writer->call && !given.is_overflow;
  if (call.only_moves) return call.has_number[kind];
  if (call.is_opaque) return !is_surely_passed_through(step, given);
  // Stale memory is not traced on a GPU, so it may lie beside the part that the call was given.
  const bool may_lie_beside = given.making() == Making::kUnwritten;
  if (call.is_elementwise && has_more_than_given(step, true)) return true;
  if (call.is_elementwise && !may_lie_beside) return false;
  return std::none_of(step.inputs.begin(), step.inputs.end(), [](const Input& input) {
    return input.verdict->is_bad() && (input.is_exact() || input.verdict->is_all_bad);
  });
}

// What was there already, or what one of torch's operators inside the call has made.
inline CausePtr earlier_cause(const Step& step, Kind kind) {
  const Word count = step.search.found[kind].count;
  if (const CausePtr inner = step.inner ? step.inner->causes[kind] : nullptr) {
    const bool is_explained = inner->making() != Making::kUnseen &&
        inner->making() != Making::kInTheData && inner->making() != Making::kUnwritten;
    if (is_explained && count <= step.inner->counts[kind]) return inner;
  }
  if (!step.before || !(step.writer || step.call->is_opaque)) return nullptr;
  const Word earlier_count = step.before->counts[kind];
  return !earlier_count || count <= earlier_count ? step.before->causes[kind] : nullptr;
}

// A NaN comes from a NaN, or from an Inf that nobody meant.
inline CausePtr cause_of(const Step& step, Kind kind) {
  if (const CausePtr earlier = earlier_cause(step, kind)) return earlier;
  const Spot& spot = step.search.found[kind];
  CausePtr given = given_cause(step.inputs, kind), mask;
  if (const CausePtr inf = kind == kNan ? given_cause(step.inputs, kInf) : nullptr) {
    if (inf->is_meant) {
      mask = inf;
    } else {
      given = either(given, inf);
    }
  }
  if (!given && !mask) return made_by(step, kind, spot);
  const Sighting seen = sighting_of(step, *step.call, kind, spot);
  if (seen.has_every_value && !has_value(seen, is_bad_value) && !step.call->has_number[kind]) {
    return one_of(made_by(step, kind, spot), spot.count > 1 ? given : nullptr);
  }
  if (!given) return made_by(step, kind, spot, mask);
  given = passed_on(given, step, kind, spot);
  if (!may_have_made_more(step, kind, *given)) return given;
  if (given->making() == Making::kUnwritten && !has_value(seen, is_bad_value)) {
    return one_of(made_by(step, kind, spot), given);
  }
  return given->is_meant ? either(made_by(step, kind, spot), given)
                         : one_of(given, made_by(step, kind, spot));
}

inline void judge(const Step& step) {
  Verdict& verdict = *step.verdict;
  for (const Kind kind : kKinds) {
    if (!step.is_searched) {  // It only copies whole inputs.
      verdict.causes[kind] = given_cause(step.inputs, kind);
    } else if (step.search.found[kind].count) {
      verdict.causes[kind] = cause_of(step, kind);
    }
    if (Verdict* part = verdict.of_last_part.get()) {
      part->causes[kind] = verdict.causes[kind];
      part->counts[kind] = step.search.found[kind].count;
      part->is_known = true;
    }
    if (!verdict.is_from_parts) {
      verdict.counts[kind] = step.search.found[kind].count;
    } else if (step.before) {
      verdict.causes[kind] = either(verdict.causes[kind], step.before->causes[kind]);
    }
  }
  verdict.is_all_bad = verdict.counts[kNan] + verdict.counts[kInf] >= step.operand.view.count();
  verdict.is_known = true;
}

}  // namespace gdb_torch
