// A fingerprint of a tensor's elements, and how the host works it out.
//
// It is the sum of a term for each element, which mixes the element's bits with its position in
// row-major order. So it depends neither on the strides nor on the order of the additions.
#pragma once

#include <immintrin.h>

#include <algorithm>

#include "abi/checks.h"

namespace gdb_torch {

constexpr Word kKeysApart = 0x9e3779b97f4a7c15;  // An element's key is this times its position.
constexpr Word kStirrer = 0xc2b2ae3c;

constexpr Word term_of(Word bits, Word key) {
  const Word keyed = bits + key + kKeysApart;
  const Word stirred = keyed + (keyed & 0xffffffff) * kStirrer;
  return stirred + (stirred & 0xffffffff) * (stirred >> 32);
}

template <typename Bits>
class HostFingerprint {
 public:
  // An element of 16 bytes counts as two of 8.
  explicit HostFingerprint(const View& view) {
    const Word parts = view.width / sizeof(Bits);
    axes_[count_++] = {parts, 1, kKeysApart};
    Word key_step = parts * kKeysApart;
    for (size_t dim = view.dims; dim-- > 0; key_step *= view.sizes[dim]) {
      const Axis axis{Word(view.sizes[dim]), view.strides[dim] * parts, key_step};
      Axis& inner = axes_[count_ - 1];
      if (inner.size == 1) {
        inner = axis;
      } else if (axis.stride == inner.size * inner.stride) {
        inner.size *= axis.size;
      } else if (axis.size > 1) {
        axes_[count_++] = axis;
      }
    }
    // The axis along which the elements are next to each other is to be the innermost.
    Axis* dense = std::find_if(axes_, axes_ + count_, [](Axis each) { return each.stride == 1; });
    if (dense != axes_ + count_) std::rotate(axes_, dense, dense + 1);
    sum_ = sum_along(count_ - 1, reinterpret_cast<const Bits*>(view.start), 0);
  }

  Word sum() const { return sum_; }

 private:
  struct Axis {
    Word size, stride, key_step;
  };

  static constexpr Word kLanes = 4;

  Word sum_along(size_t dim, const Bits* start, Word key) const {
    const auto [size, stride, key_step] = axes_[dim];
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

  Axis axes_[kMostDims + 1];  // The innermost comes first.
  size_t count_ = 0;
  Word sum_;
};

inline Word fingerprint_on_host(const View& view) {
  if (view.width == 1) return HostFingerprint<uint8_t>(view).sum();
  if (view.width == 2) return HostFingerprint<uint16_t>(view).sum();
  if (view.width == 4) return HostFingerprint<uint32_t>(view).sum();
  return HostFingerprint<uint64_t>(view).sum();
}

}  // namespace gdb_torch
