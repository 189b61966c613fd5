// The kernel of device/reductions.h. It leaves what it finds in a slot, with the input values that
// made the first of it, since by the time that the slot is read they may be gone.
#include "kernels/tallies.cuh"

namespace gdb_torch {

__device__ inline Tally over_warp(Tally tally) {
#pragma unroll 1
  for (unsigned distance = kWarp / 2; distance; distance /= 2) {
    const Word first = __shfl_xor_sync(kWholeWarp, tally.first, distance);
    const Word last = __shfl_xor_sync(kWholeWarp, tally.last, distance);
    tally.count += __shfl_xor_sync(kWholeWarp, tally.count, distance);
    if (first < tally.first) tally.first = first;
    if (last > tally.last) tally.last = last;
  }
  return tally;
}

__device__ inline void record(
    const SearchJob& job, Tally tally, PackedSpot& spot, volatile Word& flag) {
  constexpr Word kHalf = 0xffffffff;
  raise_to(spot.last, tally.last);
  const Word count_before = add_to(spot.count, tally.count);
  const Word first_before = ~raise_to(spot.first, ~tally.first);
  if (!count_before) {
    flag = 1;
    __threadfence_system();
  }
  if (first_before < tally.first) return;
  const Word key = (tally.first < kHalf ? tally.first : kHalf) << 32;
  raise_to(spot.top_byte, ~(key | bits_of(job.start + (tally.first + 1) * job.width - 1, 1)));
#pragma unroll 1
  for (int at = 0; at < kMostSources; ++at) {
    const Source& source = job.sources[at];
    if (!source.start) continue;
    const char* element = source.start + source.offset_for(tally.first) * source.width;
    const Word bits = bits_of(element, source.width);
    raise_to(spot.halves[at][0], ~(key | (bits & kHalf)));
    raise_to(spot.halves[at][1], ~(key | bits >> 32));
  }
}

// A warp puts its threads' tallies together first, because atomic operations on one address take
// turns.
__device__ inline void search(const Batch& batch, const SearchJob& job) {
  if (!thread_in_row()) *batch.progress = batch.number;
  const Tallies tallies = tally(job);
#pragma unroll 1
  for (int kind = 0; kind < 2; ++kind) {
    const Tally own = kind ? tallies.apart : tallies.passed;
    if (!__any_sync(kWholeWarp, own.count != 0)) continue;
    const Tally all = over_warp(own);
    if (threadIdx.x % kWarp) continue;
    record(job, all, batch.slots[job.slot].spots[kind], batch.flags[job.slot]);
  }
}

// A launch takes longer with more parameters, so there is a kernel for one job alone.
extern "C" __global__ void gdb_torch_search(const Batch batch, const SearchJobs<1> jobs) {
  search(batch, jobs.each[0]);
}

// Each row of blocks has a job.
extern "C" __global__ void gdb_torch_search_many(
    const Batch batch, const SearchJobs<kMostJobs> jobs) {
  search(batch, jobs.each[blockIdx.y]);
}

// Moves a slot's answer to the host's memory, a word for each thread, and leaves the slot clear.
extern "C" __global__ void gdb_torch_hand_over(const HandOver job) {
  Word& word = reinterpret_cast<Word*>(job.from)[threadIdx.x];
  reinterpret_cast<Word*>(job.to)[threadIdx.x] = word;
  word = 0;
}

}  // namespace gdb_torch
