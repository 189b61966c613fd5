// The kernel behind a tensor's statistics. It runs in a process of ours that has opened the
// program's memory, never in the program.
#include <cmath>
#include <cstring>

#include "abi/moments.h"

namespace gdb_torch {

__device__ inline float float_with_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

__device__ inline float widened_half(uint32_t half) {
  const uint32_t sign = (half & 0x8000) << 16, rest = (half & 0x7fff) << 13;
  if ((half & 0x7c00) == 0x7c00) return float_with_bits(sign | 0x7f800000 | rest);
  return float_with_bits(sign | rest) * 0x1p112f;  // That is the difference of the two biases.
}

template <typename Type>
__device__ Type element_of(const MomentsJob& job, Word offset) {
  return static_cast<const Type*>(job.start)[offset];
}

__device__ inline double real_at(const MomentsJob& job, Word offset) {
  if (job.stored == Stored::kFloat32) return element_of<float>(job, offset);
  if (job.stored == Stored::kFloat64) return element_of<double>(job, offset);
  const uint32_t bits = element_of<uint16_t>(job, offset);
  return job.stored == Stored::kFloat16 ? widened_half(bits) : float_with_bits(bits << 16);
}

__device__ inline int64_t integer_at(const MomentsJob& job, Word offset) {
  if (job.stored == Stored::kInt64) return element_of<int64_t>(job, offset);
  if (job.stored == Stored::kInt32) return element_of<int32_t>(job, offset);
  if (job.stored == Stored::kInt16) return element_of<int16_t>(job, offset);
  if (job.stored == Stored::kInt8) return element_of<int8_t>(job, offset);
  return element_of<uint8_t>(job, offset);
}

struct Spotted {
  Word offset, position;  // In memory, and in row-major order.
};

__device__ inline Spotted spot_of(const MomentsJob& job, Word number) {
  Spotted spot{};
#pragma unroll
  for (int at = 0; at < kMostMomentAxes; ++at) {
    const bool is_last = at + 1 == static_cast<int>(job.axis_count);
    const Word outer = is_last ? 0 : number / job.axes[at].size;
    const Word index = number - outer * job.axes[at].size;
    spot.offset += index * job.axes[at].stride;
    spot.position += index * job.axes[at].step;
    if (is_last) break;
    number = outer;
  }
  return spot;
}

__device__ inline void add_non_finite(Moments& own, double value, Word position) {
  own.nan += value != value;
  own.posinf += value > 0;
  own.neginf += value < 0;
  if (position < own.first_bad) own.first_bad = position;
}

__device__ inline void add_finite(Moments& own, double value, const MomentsJob& job) {
  ++own.count;
  own.zeros += value == 0;
  if (value < own.low) own.low = value;
  if (value > own.high) own.high = value;
  const double deviation = value - job.centre;
  own.sum += deviation;
  own.squares += deviation * deviation;
#pragma unroll
  for (int at = 0; at < kMostEdges; ++at) own.above[at] += value >= job.edges[at];
}

// Neighbouring threads read neighbouring elements. The host adds up the threads' results, so they
// do not depend on the order in which the threads run.
extern "C" __global__ void gdb_torch_moments(const MomentsJob job) {
  const Word thread = Word{blockIdx.x} * blockDim.x + threadIdx.x;
  Moments own{};
  own.first_bad = ~Word{0};
  own.low = INFINITY;
  own.high = -INFINITY;
  own.low_integer = INT64_MAX;
  own.high_integer = INT64_MIN;
  for (Word number = thread; number < job.count; number += Word{gridDim.x} * blockDim.x) {
    const Spotted spot = spot_of(job, number);
    double value;
    if (job.stored >= Stored::kInt64) {
      const int64_t integer = integer_at(job, spot.offset);
      if (integer < own.low_integer) own.low_integer = integer;
      if (integer > own.high_integer) own.high_integer = integer;
      value = static_cast<double>(integer);
    } else {
      value = real_at(job, spot.offset);
    }
    if (fabs(value) < INFINITY) {
      add_finite(own, value, job);
    } else {
      add_non_finite(own, value, spot.position);
    }
  }
  job.results[thread] = own;
}

}  // namespace gdb_torch
