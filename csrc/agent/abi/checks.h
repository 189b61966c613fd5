// The records that all checks share. A check's own are in records.h in its folder.
#pragma once

#include <c10/core/ScalarType.h>

#include <algorithm>
#include <atomic>
#include <utility>

#include "abi/log.h"

namespace gdb_torch {

constexpr size_t kFramesOfASite = 10;
constexpr size_t kMostTallies = 32;

// A tensor's elements as a check sees them. It is a plain copy, so it keeps nothing alive.
struct View {
  char* start = nullptr;  // It is null if there is no view.
  Word dtype, width, dims;
  int64_t sizes[kMostDims], strides[kMostDims];

  c10::ScalarType type() const { return static_cast<c10::ScalarType>(dtype); }

  size_t count() const {
    size_t product = 1;
    for (size_t dim = 0; dim < dims; ++dim) product *= sizes[dim];
    return product;
  }

  // An expanded tensor has each of its elements many times.
  size_t distinct_count() const {
    size_t product = 1;
    for (size_t dim = 0; dim < dims; ++dim) product *= strides[dim] ? sizes[dim] : 1;
    return product;
  }

  // How many elements fit from its first to its last.
  size_t extent() const {
    size_t last = 0;
    for (size_t dim = 0; dim < dims; ++dim) last += (sizes[dim] - 1) * strides[dim];
    return last + 1;
  }

  Bytes bytes() const { return {start, extent() * width}; }

  bool overlaps(const View& other) const {
    return start < other.start + other.bytes().size && other.start < start + bytes().size;
  }

  bool is_row_major() const {
    int64_t count = 1;
    for (size_t dim = dims; dim-- > 0; count *= sizes[dim]) {
      if (sizes[dim] > 1 && strides[dim] != count) return false;
    }
    return true;
  }

  // Whether all the memory from its first element to its last is its own. It may be expanded.
  bool has_no_gaps() const {
    if (is_row_major()) return true;
    std::pair<int64_t, int64_t> axes[kMostDims];
    for (size_t dim = 0; dim < dims; ++dim) axes[dim] = {strides[dim], sizes[dim]};
    std::sort(axes, axes + dims);
    int64_t covered = 1;
    for (size_t dim = 0; dim < dims; ++dim) {
      const auto [stride, size] = axes[dim];
      if (size > 1 && stride > covered) return false;
      covered += (size - 1) * stride;
    }
    return true;
  }
};

// Where the program was at some moment, as when it made a tensor.
struct Site {
  const char* call = nullptr;    // The signature of the innermost call, if there was one.
  const char* around = nullptr;  // That of the extension's call or autograd's node around it.
  Word frame_count = 0;
  Position frames[kFramesOfASite];
  Event event{};  // That of the innermost call.
};

// A place where a bad value matters.
enum class Sink : Word {
  kNone,
  kPython,
  kGradient,
  kLoss,
  kWeight,
  kResult,  // That of a call which is being replayed.
  kFile,
  kIndex,
};

// The one kernel that a call has launched.
struct OnlyKernel {
  const char* name;  // It is null if the call has launched none, or several.
  Word grid[3], block[3];
};

struct TallyEntry {
  std::atomic<const char*> text;
  std::atomic<Word> count;
};

// How often each of a few literals has come up.
struct Tally {
  TallyEntry entries[kMostTallies];

  void add(const char* text) {
    for (TallyEntry& entry : entries) {
      const char* known = entry.text;
      if ((!known && entry.text.compare_exchange_strong(known, text)) || known == text) {
        ++entry.count;
        return;
      }
    }
  }
};

// What a check has examined, and what it has had to skip. An all-clear is printed only with this.
struct Counts {
  std::atomic<Word> examined;
  std::atomic<const char*> obstacle;  // Why the check could not do its work, or null.
  Tally skipped;
  Tally seen;  // Whatever else the check's closing line gives a count of.

  // `reason` is a literal that can stand before a count, such as "sparse tensors".
  void skip(const char* reason) { skipped.add(reason); }

  // The program then gets no all-clear, and exits with status 2. The first obstacle is kept.
  void fail(const char* why) {
    const char* none = nullptr;
    obstacle.compare_exchange_strong(none, why);
  }
};

// It is given a check's account of a mistake, and has Python raise an error for it.
using Listener = void (*)(const void* account);

}  // namespace gdb_torch
