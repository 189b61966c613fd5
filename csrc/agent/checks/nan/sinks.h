// Decides whether a NaN or an Inf matters, once it has got to a loss, a gradient, a weight or
// item().
#pragma once

#include "checks/nan/storages.h"

namespace gdb_torch {

inline Counts& nan_coverage = shared_counts();

// A tensor's arrival at one of those places, or at another that the judgement depends on.
struct Arrival {
  enum Place {
    kSink,
    kTest,          // The program looks for NaN and Inf in it.
    kOtherProcess,  // It is sent to one, which may have to be told where its NaN is from.
  };

  Place place;
  VerdictPtr verdict;
  Sink sink = Sink::kNone;
  const void* storage = nullptr;
  std::shared_ptr<const Weight> weight;
  Word parcel = 0;
  Word thread = newest_python_frame() ? pthread_self() : 0;  // It is 0 if that runs no Python.

  Arrival in_this_thread(VerdictPtr other) const {
    return {place, std::move(other), sink, storage, weight, parcel};
  }
};

inline void count_sink(Sink sink) {
  const char* const names[] = {nullptr, "item", "gradient", "loss", "weight"};
  if (sink != Sink::kNone) nan_coverage.seen.add(names[static_cast<size_t>(sink)]);
}

class Sinks {
 public:
  std::shared_ptr<Cause> found;                // The mistake that is yet to be reported.
  std::vector<std::shared_ptr<Cause>> outbox;  // What other processes are yet to be told.

  // Any thread may finish a search, but an error belongs in the one that the tensor has reached.
  bool is_found_for_another_thread() const {
    return found && thread_of_found_ && thread_of_found_ != pthread_self();
  }

  // Its verdict must be known.
  void judge(const Arrival& arrival) {
    if (!found) thread_of_found_ = arrival.thread;
    if (arrival.sink == Sink::kLoss && !std::exchange(has_pass_overflowed_, false)) {
      skipped_steps_ = 0;
    }
    for (const Kind kind : kKinds) {
      const CausePtr& cause = arrival.verdict->causes[kind];
      if (!cause) continue;
      if (arrival.place == Arrival::kSink) judge_sink(arrival, cause, kind);
      if (arrival.place == Arrival::kTest) excuse_overflow();
      if (arrival.place == Arrival::kOtherProcess && !cause->is_meant) post(cause, arrival.parcel);
    }
  }

  // An overflow that the program has never looked for was no loss scaler's.
  void finish() {
    if (!found) found = overflow_;
    thread_of_found_ = 0;
    overflow_ = nullptr;
  }

 private:
  static constexpr Word kMostSkippedSteps = 30;
  static constexpr char kOverflows[] = "overflows of gradients that the program tested for";
  static constexpr char kOpaqueOverflows[] =
      "overflows or divisions by 0, in the backward pass of compiled code or of an extension, that "
      "the program tested for";

  void judge_sink(const Arrival& arrival, const CausePtr& cause, Kind kind) {
    if (arrival.sink == Sink::kPython && (kind == kInf || may_be_printed(arrival, *cause))) return;
    if (arrival.sink == Sink::kWeight && may_be_a_weight(arrival, *cause, kind)) return;
    if (arrival.sink == Sink::kLoss && cause->is_overflow) {
      return nan_coverage.skip("losses that overflowed only as they were scaled");
    }
    const auto mistake = std::make_shared<Cause>(*cause);
    mistake->account.sink = arrival.sink;
    mistake->account.sink_storage = arrival.storage;
    mistake->account.is_nan_at_sink = kind == kNan;
    if (arrival.sink == Sink::kGradient && cause->is_overflow) {
      has_pass_overflowed_ = true;
      if (!overflow_) overflow_ = mistake;
    } else if (!found) {
      found = mistake;
    }
  }

  // A program may well print a NaN of its own choosing, or the norm of gradients that overflowed.
  bool may_be_printed(const Arrival& arrival, const Cause& cause) const {
    const Making making = cause.making();
    if (making == Making::kInTheData) return cause.account.origin.storage == arrival.storage;
    if (making == Making::kReceived && has_scaler_) return true;
    return making == Making::kFromAConstant || making == Making::kFromANumber ||
        (cause.is_overflow && cause.calls.front()->is_in_backward);
  }

  // It may keep a mask among its weights. Any of these still matters if it gets to the loss.
  static bool may_be_a_weight(const Arrival& arrival, const Cause& cause, Kind kind) {
    const Weight& weight = *arrival.weight;
    const Making making = cause.making();
    if (making == Making::kFromAConstant || making == Making::kUnwritten) return true;
    if (making == Making::kInTheData && cause.account.origin.storage == arrival.storage)
      return true;
    if (kind == kInf && (making == Making::kInTheData || cause.step <= weight.since)) return true;
    return weight.born && weight.born->causes[kind] &&
        weight.born->causes[kind]->step == cause.step;
  }

  // A loss scaler skips such a step. After so many, its scale has fallen a billionfold in vain.
  void excuse_overflow() {
    if (!overflow_) return;
    has_scaler_ = true;
    nan_coverage.skip(overflow_->calls.front()->is_opaque ? kOpaqueOverflows : kOverflows);
    overflow_->account.skipped_steps = ++skipped_steps_;
    if (skipped_steps_ >= kMostSkippedSteps && !found) found = overflow_;
    overflow_ = nullptr;
  }

  void post(const CausePtr& cause, Word parcel) {
    const auto letter = std::make_shared<Cause>(*cause);
    letter->parcel = parcel;
    letter->account.is_ordinary = cause->is_overflow || cause->making() == Making::kFromAConstant;
    outbox.push_back(letter);
  }

  std::shared_ptr<Cause> overflow_;  // It is in a gradient, and the program has yet to look.
  bool has_pass_overflowed_ = false, has_scaler_ = false;
  Word skipped_steps_ = 0, thread_of_found_ = 0;
};

}  // namespace gdb_torch
