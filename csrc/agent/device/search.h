// A search of a tensor's elements for those that pass a test, and how the host carries it out.
#pragma once

#include <algorithm>
#include <array>
#include <cstring>
#include <utility>
#include <vector>

#include "kernels/jobs.h"

namespace gdb_torch {

constexpr Test kIsNotZero{~Word{0}, 1, ~Word{0} - 1};

using Sources = std::array<Source, kMostSources>;

struct Axis {
  Word size, stride;
};

struct Search {
  char* start = nullptr;
  size_t extent = 0;  // How many elements fit from the first to the last.
  size_t width = 1;   // 1, 2, 4 or 8 bytes.
  Test test{};
  Word apart = 0;  // Those that pass with just these bits under the mask count apart. 0 for none.
  const char* other = nullptr;  // If there is one, the test is of the bits in which the two differ.
  std::vector<Axis> axes{};     // Only a tensor with gaps has these, and then there is no `other`.
  const Sources* sources = nullptr;  // The inputs whose values are wanted.

  size_t count() const {
    size_t product = axes.empty() ? extent : 1;
    for (const Axis& axis : axes) product *= axis.size;
    return product;
  }
};

// The elements that have passed. Their positions count elements from the start in memory.
struct Spot {
  Word count, first, last;
  Word is_negative;            // Whether the first has its top bit set.
  Word sources[kMostSources];  // Their bits at the first.
};

using Found = std::array<Spot, 2>;  // The second is for those that count apart.

inline bool is_any(const Found& found) { return found[0].count || found[1].count; }

template <typename Bits>
class HostSearch {
 public:
  // `data` is the search's memory, or a copy of it.
  HostSearch(const Search& search, const char* data)
      : search_(search), elements_(reinterpret_cast<const Bits*>(data)) {}

  // It leaves out the sources' values, and a spot in which there is nothing.
  void run(Found& found) const {
    if (search_.other) {
      tell(compare(), found);
    } else if (search_.axes.empty()) {
      tell(search_all(), found);
    } else if (is_sparse() || has_any()) {
      tell(search_along_axes(), found);
    }
  }

 private:
  static constexpr size_t kRun = 256;      // The compiler vectorises a loop of a fixed length.
  static constexpr size_t kSparsest = 16;  // Up to here it is quicker to look at the gaps too.

  struct Tally {
    Word count = 0, first = 0, last = 0;

    void add(Word position) {
      if (!count++) first = position;
      last = position;
    }
  };

  struct Tallies {
    Tally passed, apart;
  };

  bool is_sparse() const { return search_.extent > kSparsest * search_.count(); }

  void examine(Word bits, Word position, Tallies& tallies) const {
    if (!search_.test.passes(bits)) return;
    if (search_.apart && (bits & search_.test.mask) == search_.apart) {
      tallies.apart.add(position);
    } else {
      tallies.passed.add(position);
    }
  }

  void tell(Tally tally, Spot& spot) const {
    if (!tally.count) return;
    const Word is_negative = elements_[tally.first] >> (8 * sizeof(Bits) - 1);
    spot = {tally.count, tally.first, tally.last, is_negative, {}};
  }

  void tell(Tallies tallies, Found& found) const {
    tell(tallies.passed, found[0]);
    tell(tallies.apart, found[1]);
  }

  bool run_has_any(size_t start) const {
    return __builtin_cpu_supports("avx2") ? test_run_with_avx2(start) : test_run(start);
  }

  [[gnu::target("avx2")]] bool test_run_with_avx2(size_t start) const { return test_run(start); }

  // The test is made in the elements' own width, so that many fit in a register.
  [[gnu::always_inline]] bool test_run(size_t start) const {
    const Test test = search_.test;
    const Bits mask = test.mask, low = test.low;
    const bool wraps = test.low + test.range < test.low;
    const Bits range = wraps ? test.range : std::min<Word>(test.range, Bits(~low));
    const Bits* run = elements_ + start;
    const auto passes = [=](Bits bits) { return Bits((bits & mask) - low) <= range; };
    if (search_.extent - start < kRun) return std::any_of(run, elements_ + search_.extent, passes);
    Bits has_any = 0;
    for (size_t at = 0; at < kRun; ++at) has_any |= passes(run[at]);
    return has_any;
  }

  bool has_any() const {
    for (size_t start = 0; start < search_.extent; start += kRun) {
      if (run_has_any(start)) return true;
    }
    return false;
  }

  Tallies search_all() const {
    Tallies tallies;
    for (size_t start = 0; start < search_.extent; start += kRun) {
      if (!run_has_any(start)) continue;
      const size_t end = std::min(search_.extent, start + kRun);
      for (size_t at = start; at < end; ++at) examine(elements_[at], at, tallies);
    }
    return tallies;
  }

  Tallies compare() const {
    const Bits* others = reinterpret_cast<const Bits*>(search_.other);
    const bool are_same = !std::memcmp(elements_, others, search_.extent * sizeof(Bits));
    if (are_same && !search_.test.passes(0)) return {};
    Tallies tallies;
    for (size_t at = 0; at < search_.extent; ++at) examine(elements_[at] ^ others[at], at, tallies);
    return tallies;
  }

  // The first and the last are so in row-major order.
  Tallies search_along_axes() const {
    const std::vector<Axis>& axes = search_.axes;
    std::vector<Word> index(axes.size());
    Tallies tallies;
    Word position = 0;
    for (size_t left = search_.count(); left; --left) {
      examine(elements_[position], position, tallies);
      for (size_t dim = axes.size(); dim-- > 0;) {
        position += axes[dim].stride;
        if (++index[dim] < axes[dim].size) break;
        position -= std::exchange(index[dim], 0) * axes[dim].stride;
      }
    }
    return tallies;
  }

  const Search& search_;
  const Bits* elements_;
};

inline void search_on_host(const Search& search, const char* data, Found& found) {
  if (search.width == 1) return HostSearch<uint8_t>(search, data).run(found);
  if (search.width == 2) return HostSearch<uint16_t>(search, data).run(found);
  if (search.width == 4) return HostSearch<uint32_t>(search, data).run(found);
  HostSearch<uint64_t>(search, data).run(found);
}

}  // namespace gdb_torch
