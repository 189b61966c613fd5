// Notes when each loss, and each module's gradient, first passes each power of two. One search
// tells whether a tensor has passed the next one, and in a healthy run it seldom has.
#pragma once

#include <unordered_map>

#include "checks/nan/records.h"
#include "core/non_finite.h"
#include "core/own_mappings.h"
#include "history/historian.h"

namespace gdb_torch {

inline Moment current_moment() {
  const Locked locked(historian.lock);
  const History& history = gdb_torch_history;
  return {static_cast<uint32_t>(history.passes), static_cast<uint32_t>(history.step)};
}

// Hold a lock for every call.
class Growths {
 public:
  bool is_scaled = false;  // Whether torch's loss scaler is in use.

  void add_loss(const Operand& loss, Event backward) {
    if (Growth* growth = growth_for(backward.place, backward, true)) measure(*growth, loss);
  }

  // `made` is the call of the backward pass that has made it.
  void add_gradient(const Operand& gradient, Event made) {
    const Place* places = gdb_torch_history.places;
    const void* module = places ? places[places[made.place].forward].module : nullptr;
    Growth* growth = growth_for(reinterpret_cast<Word>(module), made, false);
    if (growth) measure(*growth, gradient);
  }

  void settle() {
    while (!pending_.empty()) {
      Measure& last = pending_.back();
      if (!devices.reductions.finish(last.search, Waiting::kUntilOver)) return;
      note(*last.growth, last.search, last.dtype, last.when);
      pending_.pop_back();
    }
  }

  void complete(NanAccount& account) {
    settle();
    reported_.assign(all_, all_ + count_);
    account.growths = reported_.data();
    account.growth_count = count_;
    account.passes = current_moment().passes;
    account.is_scaled = is_scaled;
  }

  void forget() {
    settle();
    by_key_.clear();
    count_ = 0;
    is_scaled = false;
  }

 private:
  static constexpr size_t kMostPending = Reductions::kMostUnfinished / 8;

  struct Measure {
    Growth* growth;
    Reduction search;
    Word dtype;
    Moment when;
  };

  // How a type writes the powers of two.
  struct Exponents {
    Word unit;
    int64_t bias;

    explicit Exponents(const FloatFormat& format)
        : unit(format.infinity & -format.infinity), bias(format.infinity / unit / 2) {}
  };

  Growth* growth_for(Word key, Event event, bool is_loss) {
    if (!key) return nullptr;
    if (const auto known = by_key_.find(key); known != by_key_.end()) return known->second;
    if (count_ == kMostGrowths) return nullptr;
    all_[count_] = {event, is_loss};
    return by_key_[key] = &all_[count_++];
  }

  // A GPU is waited for only while the values are rising, since that takes several searches.
  void measure(Growth& growth, const Operand& tensor) {
    const View& view = tensor.view;
    const FloatFormat& format = format_of(view.dtype);
    if (format.parts != 1 || !format.infinity || !view.has_no_gaps()) return;
    Moment now = current_moment();
    if (growth.is_loss) ++now.passes;  // It comes before its pass begins.
    if (!growth.first.passes) growth.first = now;
    const Moment rose = growth.level_count ? growth.reached[growth.level_count - 1] : growth.first;
    const bool waits = !tensor.device->is_gpu() || now.passes <= rose.passes + 1;
    const Exponents exponents(format);
    const Sources itself{{{view.start, 1, view.extent(), view.width}}};
    while (growth.level_count < kLevels) {
      const int64_t power = static_cast<int64_t>(growth.level_count) - kLevelOfOne;
      const Word least = std::max<int64_t>(1, exponents.bias + power) * exponents.unit;
      if (least >= format.infinity) return;
      Search search = search_of(view, {format.bad.mask, least, format.infinity - 1 - least});
      search.sources = &itself;
      if (!waits) {
        if (pending_.size() >= kMostPending) settle();
        pending_.push_back(
            {&growth, devices.reductions.start(*tensor.device, search), view.dtype, now});
        return;
      }
      if (!note(growth, devices.reductions.run(*tensor.device, search), view.dtype, now)) return;
    }
  }

  // Returns whether it has risen.
  static bool note(Growth& growth, const Reduction& search, Word dtype, Moment when) {
    growth.has_gaps |= search.has_failed;
    if (!search.found[0].count) return false;
    const FloatFormat& format = format_of(dtype);
    const Exponents exponents(format);
    const int64_t exponent = (search.found[0].sources[0] & format.bad.mask) / exponents.unit;
    const int64_t count = std::min<int64_t>(exponent - exponents.bias + kLevelOfOne + 1, kLevels);
    const auto before = static_cast<int64_t>(growth.level_count);
    if (count <= before) return false;
    std::fill(growth.reached + before, growth.reached + count, when);
    growth.level_count = count;
    return true;
  }

  Growth* const all_ = map_array<Growth>(kMostGrowths);
  size_t count_ = 0;
  std::unordered_map<Word, Growth*> by_key_;  // By a module's address, or a loss's place.
  std::vector<Measure> pending_;
  std::vector<Growth> reported_;  // Those of the latest account.
};

}  // namespace gdb_torch
