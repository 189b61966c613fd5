// What the kernels do with single elements and words.
#pragma once

#include "kernels/jobs.h"

namespace gdb_torch {

constexpr unsigned kWarp = 32, kWholeWarp = ~0U;

__device__ inline Word thread_in_row() { return Word{blockIdx.x} * blockDim.x + threadIdx.x; }

__device__ inline Word bits_of(const char* element, Word width) {
  if (width == 1) return *reinterpret_cast<const uint8_t*>(element);
  if (width == 2) return *reinterpret_cast<const uint16_t*>(element);
  if (width == 4) return *reinterpret_cast<const uint32_t*>(element);
  return *reinterpret_cast<const uint64_t*>(element);
}

// These two return what was there before.
__device__ inline Word add_to(Word& total, Word value) {
  return atomicAdd(reinterpret_cast<unsigned long long*>(&total), value);
}

__device__ inline Word raise_to(Word& greatest, Word value) {
  return atomicMax(reinterpret_cast<unsigned long long*>(&greatest), value);
}

}  // namespace gdb_torch
