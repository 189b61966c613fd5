// Finds the elements that an extension leaves unwritten, and follows them to where they matter.
//
// An empty tensor is filled with a NaN of its own. What an extension leaves of that is a gap, which
// is no mistake yet: scratch space and culled rows are unwritten on purpose. Its block is tainted,
// and so is each result that has NaN from it. The mistake is for that to reach a gradient, a loss
// or Python.
#pragma once

#include "guarded_heap.h"

namespace gdb_torch {

struct Gap {
  Mistake account;
  Word record[kRecordWords];
};

struct Taint {
  enum Spread {
    kFiller,
    kAnyNan,
    kEverything
  };  // Which elements of the block have come from the gap.

  std::shared_ptr<const Gap> gap;
  Spread spread;
  uint32_t filler;
  std::vector<const char*> hops;
};

// A tensor of a running call, with the block that it is in.
struct Tracked {
  Operand operand;
  BlockRef block;
  bool is_result = false;
  Word unwritten = 0;  // How many of its elements had the filler when the call began.
};

// In a narrower integer, any filler is too likely to be a real value.
inline bool can_be_filled(const View& view) {
  return is_float(view) || view.type() == c10::ScalarType::Int ||
      view.type() == c10::ScalarType::Long;
}

inline void fill_empty(Block& block, const View& view) {
  constexpr size_t kLargest = size_t{1} << 30;
  static std::atomic<uint32_t> count{0};
  if (!can_be_filled(view) || block.tensor.size > kLargest || !block.device->is_usable()) return;
  const uint32_t number = ++count;
  block.filler =
      view.width == 2 ? (0x7fc1 + number % 55) * 0x10001 : 0x7ffa0000 | (number & 0xffff);
  block.device->fill(block.tensor, block.filler);
  block.device->wait_for_stream();  // An empty tensor may go to any stream, with no wait.
}

inline Hits find_filler(const Operand& operand, uint32_t filler) {
  constexpr size_t kFewIntegers = 1 << 16;
  const View& view = operand.view;
  const bool is_for_halves = filler >> 16 == (filler & 0xffff);
  if (!filler || !can_be_filled(view) || is_for_halves != (view.width == 2)) return {};
  const Word mask = is_float(view) ? all_but_sign(view) : ~Word{0} >> (64 - 8 * view.width);
  const Hits hits = scan(operand, {mask, filler * Word{0x100000001} & mask, 0});
  const bool may_be_chance =
      view.type() == c10::ScalarType::Int && hits.count < 2 && view.count() > kFewIntegers;
  return may_be_chance ? Hits{} : hits;
}

inline Word count_tainted(const Operand& operand, const Taint& taint) {
  if (taint.spread == Taint::kEverything) return operand.view.count();
  if (taint.spread == Taint::kFiller) return find_filler(operand, taint.filler).count;
  return is_float(operand.view) ? scan(operand, is_nan(operand.view)).count : 0;
}

inline bool is_whole(const View& view, const Block& block) {
  return view.has_no_gaps() && view.bytes().size == block.tensor.size;
}

inline std::shared_ptr<const Taint> taint_of(const Tracked& tensor) {
  const HeapLock lock(*heap_lock);
  return tensor.block.get() ? tensor.block.get()->taint : nullptr;
}

inline void set_taint(const Tracked& tensor, std::shared_ptr<const Taint> taint) {
  const HeapLock lock(*heap_lock);
  if (Block* block = tensor.block.get()) block->taint = std::move(taint);
}

inline void note_gap(const CheckedCall& call, const Tracked& tensor, Hits hits, bool was_input) {
  const Block& block = *tensor.block.block;
  const View& view = tensor.operand.view;
  const auto gap = std::make_shared<Gap>();
  std::copy_n(call.record, call.record[kSize], gap->record);
  gap->account = {MistakeKind::kUnwritten, false, view.start + hits.first * view.width, hits.count};
  gap->account.argument = tensor.operand.argument;
  gap->account.is_result = tensor.is_result;
  gap->account.allocation = block;
  gap->account.view = view;
  gap->account.record = gap->record;
  gap->account.was_input = was_input;
  set_taint(tensor, std::make_shared<Taint>(Taint{gap, Taint::kFiller, block.filler}));
}

// The taint of the tensor, if any of its own elements has it.
inline std::shared_ptr<const Taint> present_taint(const Tracked& tensor, Word* count = nullptr) {
  auto taint = taint_of(tensor);
  if (!taint || !tensor.operand.device->is_usable()) return nullptr;
  const Word found = count_tainted(tensor.operand, *taint);
  if (count) *count = found;
  if (found) return taint;
  if (is_whole(tensor.operand.view, *tensor.block.block)) set_taint(tensor, nullptr);
  return nullptr;
}

[[noreturn]] inline void stop_at_sink(const Taint& taint, Sink sink, const void* storage) {
  Mistake mistake = taint.gap->account;
  mistake.sink = sink;
  mistake.sink_storage = storage;
  mistake.hop_count = taint.hops.size();
  std::copy(taint.hops.begin(), taint.hops.end(), mistake.hops);
  stop_at(mistake);
}

// What a call's inputs bring in.
struct Inflow {
  std::shared_ptr<const Taint> taint;
  bool has_other_cause = false;  // Whether something else among them could also make NaN.
};

inline Inflow inflow_of(const CheckedCall& call, const std::vector<Tracked>& inputs) {
  Inflow inflow{nullptr, call.has_nan_number};
  std::vector<Word> counts;
  for (size_t at = 0; at < inputs.size(); ++at) {
    Word count = 0;
    const auto taint = present_taint(inputs[at], &count);
    if (!taint) continue;
    counts.resize(inputs.size());
    counts[at] = count;
    // A tensor that is about to be overwritten is the less likely source.
    if (!inflow.taint || !call.may_write(inputs[at].operand)) inflow.taint = taint;
  }
  for (size_t at = 0; at < counts.size() && !inflow.has_other_cause && !call.traits.is_foreign;
       ++at) {
    const Operand& input = inputs[at].operand;
    if (!inputs[at].block.get() || !is_float(input.view)) continue;
    inflow.has_other_cause = scan(input, is_nan(input.view)).count > counts[at];
  }
  return inflow;
}

// Taints a tensor that the call has written, if the inflow has got into it. Returns whether it has.
inline bool pass_on(const CheckedCall& call, const Inflow& inflow, const Tracked& written) {
  const Operand& operand = written.operand;
  if (!inflow.taint || !written.block.get() || !operand.device->is_usable()) return false;
  Taint taint = *inflow.taint;
  const Word copies = find_filler(operand, taint.filler).count;
  // An extension may have reasons of its own to give NaN, and may ignore the rows that have it.
  const bool may_spread = !call.traits.is_foreign && !inflow.has_other_cause;
  const bool is_sum = call.traits.sums && operand.view.count() == 1 && !is_float(operand.view);
  if (may_spread && is_float(operand.view) && scan(operand, is_nan(operand.view)).count > copies) {
    taint.spread = Taint::kAnyNan;
  } else if (copies) {
    taint.spread = Taint::kFiller;
  } else if (may_spread && (is_sum || (taint.spread == Taint::kEverything && written.is_result))) {
    taint.spread = Taint::kEverything;
  } else {
    return false;
  }
  if (taint.hops.empty() || taint.hops.back() != call.signature.text) {
    taint.hops.push_back(call.signature.text);
  }
  if (taint.hops.size() > kMostHops) taint.hops.erase(taint.hops.begin());
  set_taint(written, std::make_shared<Taint>(taint));
  return true;
}

}  // namespace gdb_torch
