// One GPU's side of the reduction queue: its kernels, and the slots in which they leave answers.
#pragma once

#include <optional>

#include "device/cuda_device.h"
#include "device/search.h"
#include "kernels/search_ptx.h"

namespace gdb_torch {

// A job for all the memory from a search's first element to its last.
inline SearchJob job_with_gaps(const Search& search) {
  SearchJob job{};
  job.start = search.start;
  job.end = search.start + search.extent * search.width;
  job.other = search.other;
  job.width = search.width;
  job.test = search.test;
  job.apart = search.apart;
  job.filter = filter_for(search.test, search.width);
  if (search.sources) std::copy_n(search.sources->begin(), kMostSources, job.sources);
  return job;
}

// There is none if the tensor's gaps are too irregular for two runs.
inline std::optional<SearchJob> job_for(const Search& search) {
  std::optional<SearchJob> job = job_with_gaps(search);
  if (search.axes.empty()) return job;
  std::vector<Axis> axes = search.axes;
  std::sort(axes.begin(), axes.end(), [](Axis one, Axis other) {
    return std::pair(one.stride, one.size) < std::pair(other.stride, other.size);
  });
  Word covered = 1, next_stride = 1, run_count = 0;
  for (const auto [size, stride] : axes) {
    if (size == 1 || !stride) continue;
    if (stride != next_stride && (run_count || stride > covered)) {
      if (stride < covered || ++run_count > 2) return {};
      (run_count == 1 ? job->inner : job->outer) = {stride, covered};
    }
    covered += (size - 1) * stride;
    next_stride = size * stride;
  }
  return job;
}

inline Spot unpacked(const PackedSpot& packed) {
  if (!packed.count) return {};
  Spot spot{packed.count, ~packed.first, packed.last, ~packed.top_byte >> 7 & 1, {}};
  for (int at = 0; at < kMostSources; ++at) {
    const Word low = packed.halves[at][0], high = packed.halves[at][1];
    if (low || high) spot.sources[at] = ~high << 32 | (~low & 0xffffffff);
  }
  return spot;
}

// Hold a lock for every call but `hand_over`.
class GpuSlots {
 public:
  struct Ticket {
    size_t slot = 0;
    cuda::Stream stream = nullptr;
    size_t lane = 0;  // The stream's place among those that have been used.
    Word launch = 0;  // The number of its launch.
    bool is_handed_over = false;
  };

  CudaDevice& device;
  const char* obstacle = nullptr;  // Why no search can run here, or null.

  GpuSlots(CudaDevice& gpu, size_t count) : device(gpu), is_refused_(count) {
    const InContext inside(device.context());
    if (!load_kernels()) {
      obstacle = kKernelDoesNotLoad;
    } else if (!make_room(count)) {
      obstacle = kNoRoomOnGpu;
    }
  }

  bool has_free_slot() const { return !free_.empty(); }

  // The job goes with the next launch. That must come before one for another stream is added.
  Ticket add(const SearchJob& job, cuda::Stream stream) {
    const size_t lane = std::find(streams_.begin(), streams_.end(), stream) - streams_.begin();
    if (lane == streams_.size()) streams_.push_back(stream);
    const size_t slot = free_.back();
    free_.pop_back();
    jobs_.each[job_count_] = job;
    jobs_.each[job_count_++].slot = slot;
    return latest_ = {slot, stream, lane, next_launch_};
  }

  bool can_add(cuda::Stream stream) const {
    return !job_count_ || (job_count_ < kMostJobs && stream == latest_.stream);
  }

  // Returns whether the driver has taken it.
  bool launch() {
    constexpr size_t kThreads = 256, kBytesForABlock = kThreads * 4 * 16, kMostBlocks = 2048;
    const unsigned count = std::exchange(job_count_, 0);
    if (!count) return true;
    size_t largest = 0;
    for (unsigned at = 0; at < count; ++at) {
      largest = std::max<size_t>(largest, jobs_.each[at].end - jobs_.each[at].start);
    }
    const unsigned blocks = std::min(kMostBlocks / count, largest / kBytesForABlock + 1);
    volatile Word* progress = progress_ + std::min(latest_.lane, kMostLanes);
    Batch batch{slots_, flags_, progress, next_launch_++};
    void* arguments[] = {&batch, &jobs_};
    const InContext inside(device.context());
    const bool is_launched = driver.cuLaunchKernel(
        count == 1 ? for_one_ : for_many_, blocks, count, 1, kThreads, 1, 1, 0, latest_.stream,
        arguments, nullptr);
    for (unsigned at = 0; at < count; ++at) is_refused_[jobs_.each[at].slot] = !is_launched;
    return is_launched;
  }

  // Each launch notes its own start, which shows that those before it on its stream have ended.
  bool is_known_to_be_over(const Ticket& ticket) const {
    if (is_refused_[ticket.slot]) return true;
    return ticket.lane < kMostLanes && progress_[ticket.lane] > ticket.launch;
  }

  bool has_found_any(const Ticket& ticket) const { return flags_[ticket.slot]; }

  // Has the stream move the answer to the host, after the search. That spares `take` a wait.
  bool hand_over(Ticket& ticket, cuda::Stream stream) const {
    constexpr unsigned kWords = sizeof(Slot) / sizeof(Word);
    HandOver job{slots_ + ticket.slot, answers_ + ticket.slot};
    void* arguments[] = {&job};
    const InContext inside(device.context());
    ticket.is_handed_over =
        driver.cuLaunchKernel(for_answer_, 1, 1, 1, kWords, 1, 1, 0, stream, arguments, nullptr);
    return ticket.is_handed_over;
  }

  // The search must be over. This leaves its slot clear. There is no answer if the driver fails.
  std::optional<Found> answer(Ticket ticket) {
    if (is_refused_[ticket.slot]) return {};
    if (!has_found_any(ticket)) return Found{};
    const InContext inside(device.context());
    if (!ticket.is_handed_over && !(hand_over(ticket, own_stream_) && wait())) return {};
    flags_[ticket.slot] = 0;
    const Slot& answer = answers_[ticket.slot];
    return Found{unpacked(answer.spots[0]), unpacked(answer.spots[1])};
  }

  // A slot that may not be clear is never used again.
  std::optional<Found> take(Ticket ticket) {
    const std::optional<Found> found = answer(ticket);
    if (!has_found_any(ticket)) free_.push_back(ticket.slot);
    return found;
  }

 private:
  static constexpr size_t kMostLanes = 255;  // Any further streams share a word that is not read.

  bool load_kernels() {
    cuda::Module module = nullptr;
    return driver.cuModuleLoadData(&module, kSearchPtx) &&
        driver.cuModuleGetFunction(&for_one_, module, "gdb_torch_search") &&
        driver.cuModuleGetFunction(&for_many_, module, "gdb_torch_search_many") &&
        driver.cuModuleGetFunction(&for_answer_, module, "gdb_torch_hand_over");
  }

  bool make_room(size_t count) {
    const size_t words = kMostLanes + 1 + count,
                 bytes = words * sizeof(Word) + count * sizeof(Slot);
    void* shared = nullptr;
    slots_ = reinterpret_cast<Slot*>(device.allocate(count * sizeof(Slot)));
    if (!slots_ || !driver.cuMemHostAlloc(&shared, bytes, cuda::kPortableAndMapped)) return false;
    Word* first = static_cast<Word*>(std::memset(shared, 0, bytes));
    progress_ = first;
    flags_ = first + kMostLanes + 1;
    answers_ = reinterpret_cast<Slot*>(first + words);
    for (size_t slot = 0; slot < count; ++slot) free_.push_back(slot);
    return driver.cuStreamCreate(&own_stream_, cuda::kNonBlocking) &&
        driver.cuMemsetD32Async(slots_, 0, count * sizeof(Slot) / 4, own_stream_) && wait();
  }

  bool wait() const { return driver.cuStreamSynchronize(own_stream_); }

  cuda::Function for_one_ = nullptr, for_many_ = nullptr, for_answer_ = nullptr;
  cuda::Stream own_stream_ = nullptr;
  Slot* slots_ = nullptr;
  // These three are in the host's memory, and the GPU writes them.
  volatile Word *progress_ = nullptr, *flags_ = nullptr;
  Slot* answers_ = nullptr;
  std::vector<size_t> free_;
  std::vector<bool> is_refused_;  // Whether the driver has refused the launch of the slot's job.
  std::vector<cuda::Stream> streams_;

  SearchJobs<kMostJobs> jobs_{};  // Those of the next launch.
  unsigned job_count_ = 0;
  Ticket latest_;
  Word next_launch_ = 1;
};

}  // namespace gdb_torch
