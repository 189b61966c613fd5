// The memory check's searches. Each waits for its answer.
#pragma once

#include "checks/memory/blocks.h"

namespace gdb_torch {

struct Hits {
  Word count = 0;
  Word first = 0;  // Its position, counted from the start in memory.
};

inline Hits scan(Device& device, const Search& search) {
  const Reduction reduction = devices.reductions.run(device, search);
  if (reduction.has_failed) memory_state.coverage.skip(kFailedSearches);
  return {reduction.found[0].count, reduction.found[0].first};
}

// It is true too if a search has failed.
inline bool may_find_any(Device& device, const std::vector<Search>& searches) {
  constexpr size_t kMostAtOnce = Reductions::kMostUnfinished / 16;
  if (searches.size() > kMostAtOnce) return true;
  std::vector<Reduction> started;
  started.reserve(searches.size());
  for (const Search& search : searches) started.push_back(devices.reductions.start(device, search));
  bool has_any = false;
  for (Reduction& each : started) {
    const bool is_over = devices.reductions.finish(each, Waiting::kUntilOver);
    has_any |= !is_over || each.has_failed || is_any(each.found);
  }
  return has_any;
}

// Tests the operand's elements, which have at most 8 bytes.
inline Hits scan(const Operand& operand, Test test) {
  return scan(*operand.device, search_of(operand.view, test));
}

}  // namespace gdb_torch
