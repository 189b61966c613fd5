// The NaN check's searches and arrivals, judged in their order as the answers come in.
#pragma once

#include <deque>

#include "checks/nan/scripts.h"

namespace gdb_torch {

// What the calls from one place in the program have done so far.
struct SiteHistory {
  Word runs = 0, bad_runs = 0;
  // The host waits for a GPU's first call from a place, and for a while after it has made NaN.
  // Then the calls that follow know what they are given, and can be traced.
  Word waits_left = 1;
};

// Masks and overflows are in many a healthy step, and so is stale memory.
inline bool is_worth_a_wait(const Verdict& verdict) {
  return std::any_of(std::begin(kKinds), std::end(kKinds), [&](Kind kind) {
    const CausePtr& cause = verdict.causes[kind];
    if (!cause || cause->is_ordinary() || cause->making() == Making::kUnwritten) return false;
    return kind == kNan || !cause->calls.front()->is_opaque;
  });
}

// Hold a lock for every call, and call `launch` before letting go of it.
class NanQueue {
 public:
  Sinks sinks;
  std::unordered_map<Word, SiteHistory> sites;
  Word step_count = 0;
  CausePtr latest_nan;       // Stale memory, constants and a loss scaler's overflows do not count.
  Script* script = nullptr;  // That of the CUDA graph which is being captured.

  bool is_scripted(const Operand& operand) const { return script && operand.device->is_captured(); }

  bool can_search(const Operand& operand) const {
    return operand.device->is_usable() || is_scripted(operand);
  }

  // Starts its search, unless it needs none or has had it.
  void add(std::shared_ptr<Step> step, bool needs_search) {
    step->number = ++step_count;
    Search search = needs_search ? non_finite_search(step->operand.view) : Search{};
    search.sources = &step->sources;
    if (is_scripted(step->operand)) return script->add(step, needs_search ? &search : nullptr);
    pending_.emplace_back(step);
    if (!needs_search) return;
    step->search = devices.reductions.start(*step->operand.device, search);
    step->is_searched = true;
    if (step->search.gpu && pending_.size() > kMostPending) settle(Waiting::kUntilOver, kKept);
  }

  void add(Arrival arrival) {
    if (arrival.verdict->is_scripted) {
      if (script) script->entries.emplace_back(std::move(arrival));
    } else if (arrival.verdict != all_finite() || arrival.sink == Sink::kLoss) {
      pending_.emplace_back(std::move(arrival));
    }
  }

  // It has its answer, and is judged at once.
  void add_replayed(const std::shared_ptr<Step>& step) {
    step->number = ++step_count;
    Word& runs = sites[step->call->site].runs;
    runs = std::max<Word>(runs, step->call->record.get()->ordinal);
    pending_.emplace_back(step);
    settle(Waiting::kUntilOver);
  }

  void launch() { devices.reductions.launch(); }

  // Judges the oldest, until only `kept` are left or one is not done.
  void settle(Waiting waiting, size_t kept = 0) {
    launch();
    for (; pending_.size() > kept; pending_.pop_front()) {
      if (const Arrival* arrival = std::get_if<Arrival>(&pending_.front())) {
        sinks.judge(*arrival);
        continue;
      }
      Step& step = *std::get<std::shared_ptr<Step>>(pending_.front());
      if (!devices.reductions.finish(step.search, waiting)) return;
      if (step.search.has_failed) leave_unsearched(step);
      judge_and_remember(step);
    }
  }

  // Whether it has made NaN or Inf by mistake, and is among the first from its place to do so.
  bool is_early_origin(const Step& step) {
    constexpr Word kEarlyRuns = 3;
    const auto is_own = [&](const CausePtr& cause) {
      return cause && cause->step == step.number && !cause->is_ordinary();
    };
    if (!is_own(step.verdict->causes[kNan]) && !is_own(step.verdict->causes[kInf])) return false;
    return sites[step.call->site].bad_runs <= kEarlyRuns;
  }

  void forget() {
    settle(Waiting::kUntilOver);
    sinks = {};
    sites.clear();
  }

 private:
  static constexpr Word kWaitsAfterANan = 100;
  static constexpr size_t kMostPending = Reductions::kMostUnfinished / 2, kKept = kMostPending / 2;

  // Nothing is known of it but what its inputs held.
  static void leave_unsearched(Step& step) {
    step.is_searched = false;
    --nan_coverage.examined;
    nan_coverage.skip(kFailedSearches);
  }

  void judge_and_remember(Step& step) {
    if (!is_any(step.search.found)) return judge(step);
    SiteHistory& site = sites[step.call->site];
    step.is_first_there = !site.bad_runs;
    step.has_been_sound = step.is_first_there && site.runs > 1;
    judge(step);
    if (const CausePtr& nan = step.verdict->causes[kNan]; nan && !nan->is_overflow) {
      const Making making = nan->making();
      // An operator may leave the end of its result's storage unwritten, as `mse_loss` does.
      const bool is_stale =
          making == Making::kUnwritten || (making == Making::kUnseen && step.is_wider);
      if (!is_stale && making != Making::kFromAConstant) latest_nan = nan;
    }
    const auto is_own = [&](const CausePtr& cause) { return cause && cause->step == step.number; };
    if (!is_own(step.verdict->causes[kNan]) && !is_own(step.verdict->causes[kInf])) return;
    ++site.bad_runs;
    if (is_worth_a_wait(*step.verdict)) site.waits_left = kWaitsAfterANan;
    // Only its inputs' values tell an overflow from a division by zero.
    const bool lacks_values = step.call->is_in_backward && step.call->is_elementwise &&
        !step.has_every_value && site.bad_runs < kWaitsAfterANan;
    if (lacks_values) site.waits_left = kWaitsAfterANan;
  }

  std::deque<Pending> pending_;
};

}  // namespace gdb_torch
