// The kernel of device/gpu_fingerprints.h. Each row of blocks has a job, and leaves its sum in the
// host's memory, where the host finds it with no call of the driver.
#include "kernels/fingerprint_jobs.h"
#include "kernels/words.cuh"

namespace gdb_torch {

__device__ inline Word term_at(const Walk& walk, Word position) {
  Word offset = 0, key = 0;
#pragma unroll 1
  for (Word dim = 0; dim + 1 < walk.axis_count; ++dim) {
    const KeyedAxis& axis = walk.axes[dim];
    offset += position % axis.size * axis.stride;
    key += position % axis.size * axis.key_step;
    position /= axis.size;
  }
  const KeyedAxis& outermost = walk.axes[walk.axis_count - 1];
  offset += position * outermost.stride;
  return term_of(
      bits_of(walk.start + offset * walk.width, walk.width), key + position * outermost.key_step);
}

__device__ inline void fingerprint(const FingerprintSlots& slots, const FingerprintJob& job) {
  if (blockIdx.x >= job.blocks) return;
  const Word threads = job.blocks * blockDim.x;
  Word sum = 0;
  for (Word at = thread_in_row(); at < job.walk.count; at += threads) sum += term_at(job.walk, at);
  for (unsigned distance = kWarp / 2; distance; distance /= 2) {
    sum += __shfl_xor_sync(kWholeWarp, sum, distance);
  }
  if (threadIdx.x % kWarp) return;
  RunningSum& running = slots.running[job.ticket % kFingerprintSlots];
  add_to(running.sum, sum);
  __threadfence();
  if (add_to(running.warps, 1) + 1 < threads / kWarp) return;
  __threadfence();
  FinishedSum& finished = slots.finished[job.ticket % kFingerprintSlots];
  finished.sum = add_to(running.sum, 0);
  running = {};
  __threadfence_system();
  finished.ticket = job.ticket;
}

extern "C" __global__ void gdb_torch_few_fingerprints(
    const FingerprintSlots slots, const FingerprintJobs<kFewFingerprints> jobs) {
  fingerprint(slots, jobs.each[blockIdx.y]);
}

extern "C" __global__ void gdb_torch_many_fingerprints(
    const FingerprintSlots slots, const FingerprintJobs<kManyFingerprints> jobs) {
  fingerprint(slots, jobs.each[blockIdx.y]);
}

}  // namespace gdb_torch
