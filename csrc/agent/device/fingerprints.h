// The way through a tensor for its fingerprint, and how the host works that out.
#pragma once

#include <immintrin.h>

#include <algorithm>

#include "abi/checks.h"
#include "kernels/fingerprint_jobs.h"

namespace gdb_torch {

static_assert(sizeof(Walk::axes) / sizeof(KeyedAxis) > kMostDims);

inline Walk walk_through(const View& view) {
  Walk walk;
  walk.start = view.start;
  walk.width = std::min<Word>(view.width, sizeof(Word));
  const Word parts = view.width / walk.width;
  walk.count = view.count() * parts;
  KeyedAxis *const innermost = walk.axes, *outermost = walk.axes;
  *innermost = {parts, 1, kKeysApart};
  Word key_step = parts * kKeysApart;
  for (size_t dim = view.dims; dim-- > 0; key_step *= view.sizes[dim]) {
    const KeyedAxis axis{Word(view.sizes[dim]), view.strides[dim] * parts, key_step};
    if (outermost->size == 1) {
      *outermost = axis;
    } else if (axis.stride == outermost->size * outermost->stride) {
      outermost->size *= axis.size;
    } else if (axis.size > 1) {
      *++outermost = axis;
    }
  }
  walk.axis_count = outermost - innermost + 1;
  // The axis along which the elements are next to each other is to be the innermost.
  KeyedAxis* dense =
      std::find_if(innermost, outermost + 1, [](KeyedAxis each) { return each.stride == 1; });
  if (dense <= outermost) std::rotate(innermost, dense, dense + 1);
  return walk;
}

template <typename Bits>
class HostFingerprint {
 public:
  explicit HostFingerprint(const Walk& walk) : walk_(walk) {}

  Word sum() const {
    return sum_along(walk_.axis_count - 1, reinterpret_cast<const Bits*>(walk_.start), 0);
  }

 private:
  static constexpr Word kLanes = 4;

  Word sum_along(size_t dim, const Bits* start, Word key) const {
    const auto [size, stride, key_step] = walk_.axes[dim];
    Word sum = 0, at = 0;
    if (!dim && stride == 1 && size >= 2 * kLanes && __builtin_cpu_supports("avx2")) {
      at = size - size % kLanes;
      sum = sum_with_avx2(start, at, key, key_step);
    }
    for (; at < size; ++at) {
      const Bits* element = start + at * stride;
      const Word own_key = key + at * key_step;
      sum += dim ? sum_along(dim - 1, element, own_key) : term_of(*element, own_key);
    }
    return sum;
  }

  [[gnu::target("avx2")]] static __m256i widened(const Bits* four) {
    if constexpr (sizeof(Bits) == 1) return _mm256_cvtepu8_epi64(_mm_loadu_si32(four));
    if constexpr (sizeof(Bits) == 2) return _mm256_cvtepu16_epi64(_mm_loadu_si64(four));
    if constexpr (sizeof(Bits) == 4) {
      return _mm256_cvtepu32_epi64(_mm_loadu_si128(reinterpret_cast<const __m128i*>(four)));
    }
    return _mm256_loadu_si256(reinterpret_cast<const __m256i*>(four));
  }

  // It has term_of for four elements at a time.
  [[gnu::target("avx2")]] static Word sum_with_avx2(
      const Bits* start, Word count, Word key, Word key_step) {
    using Words = Word __attribute__((vector_size(32)));
    const __m256i stirrer = _mm256_set1_epi64x(kStirrer);
    Words keys = Words{0, 1, 2, 3} * key_step + key + kKeysApart, sums{};
    for (Word at = 0; at < count; at += kLanes, keys += kLanes * key_step) {
      const Words keyed = Words(widened(start + at)) + keys;
      const Words stirred = keyed + Words(_mm256_mul_epu32(__m256i(keyed), stirrer));
      sums += stirred + Words(_mm256_mul_epu32(__m256i(stirred), __m256i(stirred >> 32)));
    }
    return sums[0] + sums[1] + sums[2] + sums[3];
  }

  const Walk& walk_;
};

inline Word fingerprint_on_host(const View& view) {
  const Walk walk = walk_through(view);
  if (view.width == 1) return HostFingerprint<uint8_t>(walk).sum();
  if (view.width == 2) return HostFingerprint<uint16_t>(walk).sum();
  if (view.width == 4) return HostFingerprint<uint32_t>(walk).sum();
  return HostFingerprint<uint64_t>(walk).sum();
}

}  // namespace gdb_torch
