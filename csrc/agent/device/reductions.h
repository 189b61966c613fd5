// The one queue through which every check and watch searches tensors. The host does a search at
// once. A GPU does it in the order of the stream that was current, and no one has to wait for that.
#pragma once

#include <map>

#include "device/gpu_slots.h"

namespace gdb_torch {

// The reason with which a check counts those that the GPU could not do.
constexpr char kFailedSearches[] = "searches that the GPU could not do";

// What to do about a reduction that is not known to be over.
enum class Waiting { kNever, kAskTheDriver, kUntilOver };

// One search, from its start to its answer. Each that is started must be finished.
struct Reduction {
  Found found{};
  // The GPU could not do it, so `found` says nothing. The check must count that in its coverage.
  bool has_failed = false;

  GpuSlots* gpu = nullptr;  // It is null once the reduction is finished.
  GpuSlots::Ticket ticket;
};

inline void read_sources(Device& device, const Sources& sources, Spot& spot) {
  for (int at = 0; at < kMostSources; ++at) {
    const Source& source = sources[at];
    if (!source.start) continue;
    char* element = source.start + source.offset_for(spot.first) * source.width;
    spot.sources[at] = bits_at(device, element, source.width);
  }
}

// Any thread may use it. The device must be usable when a search starts.
class Reductions {
 public:
  static constexpr size_t kMostUnfinished = 1 << 13;  // On each GPU.
  static constexpr size_t kMostInGraphs = 1 << 16;

  explicit Reductions(GpuState& state) : state_(state) {}

  // Finds out now whether searches can run there, and not hours later when the first is needed.
  void prepare(Device& device) {
    if (!device.is_gpu() || state_.is_forked) return;
    const std::lock_guard<std::mutex> guard(changing_);
    slots_of(static_cast<CudaDevice&>(device));
  }

  // Call `launch` before the program can change the memory. A tensor with irregular gaps is
  // searched at once, with a wait.
  Reduction start(Device& device, const Search& search) {
    const std::optional<SearchJob> job = device.is_gpu() ? job_for(search) : std::nullopt;
    return job ? add(static_cast<CudaDevice&>(device), *job) : run(device, search);
  }

  // Searches that have been started in a row share one launch.
  void launch() {
    if (!unlaunched_ || state_.is_forked) return;
    const std::lock_guard<std::mutex> guard(changing_);
    launch_with_lock();
  }

  // Returns whether it is finished. In the child of a fork it has found nothing, because its answer
  // goes to the parent. A graph's capture would be spoilt by any call of the driver from here.
  bool finish(Reduction& reduction, Waiting waiting) {
    if (state_.is_forked) reduction.gpu = nullptr;
    if (!reduction.gpu) return true;
    const bool is_capturing = state_.is_capturing;
    launch();
    std::unique_lock<std::mutex> guard(changing_);
    if (!reduction.gpu->is_known_to_be_over(reduction.ticket)) {
      guard.unlock();
      if (is_capturing || waiting == Waiting::kNever) return false;
      const bool only_asks = waiting == Waiting::kAskTheDriver;
      if (only_asks && !reduction.gpu->device.is_idle(reduction.ticket.stream)) return false;
      if (!wait_for(reduction)) return true;
      guard.lock();
    }
    if (is_capturing && reduction.gpu->has_found_any(reduction.ticket)) return false;
    take_with_lock(reduction);
    return true;
  }

  // Gives a finished reduction, so on a GPU it waits. A tensor with gaps is searched in row-major
  // order, on the host, and an element counts as often as the tensor has it.
  Reduction run(Device& device, const Search& search) {
    if (!device.is_gpu()) return run_on_host(device, search, search.start);
    return run_on_gpu(static_cast<CudaDevice&>(device), search);
  }

  // Call this before CUDA begins a capture.
  void prepare_for_graphs(Device& device) {
    const std::lock_guard<std::mutex> guard(changing_);
    graphs_.try_emplace(device.index, static_cast<CudaDevice&>(device), kMostInGraphs);
  }

  // The device's work must be going into a CUDA graph. Then each replay does the search.
  Reduction put_in_graph(Device& device, const Search& search) {
    const std::optional<SearchJob> job = job_for(search);
    const std::lock_guard<std::mutex> guard(changing_);
    const auto found = graphs_.find(device.index);
    if (!job || found == graphs_.end() || found->second.obstacle) return failure();
    return found->second.has_free_slot() ? add_with_lock(found->second, *job) : failure();
  }

  // Call this once after each replay, when that is over.
  Reduction answer_in_graph(const Reduction& in_graph) {
    const std::lock_guard<std::mutex> guard(changing_);
    const std::optional<Found> found = in_graph.gpu->answer(in_graph.ticket);
    return state_.expect(found.has_value()) ? Reduction{*found} : failure();
  }

  // For a graph that is gone.
  void take_from_graph(Reduction& in_graph) {
    const std::lock_guard<std::mutex> guard(changing_);
    if (in_graph.gpu) std::exchange(in_graph.gpu, nullptr)->take(in_graph.ticket);
  }

 private:
  static Reduction failure() {
    Reduction reduction;
    reduction.has_failed = true;
    return reduction;
  }

  static Reduction run_on_host(Device& device, const Search& search, const char* data) {
    Reduction reduction;
    search_on_host(search, data, reduction.found);
    for (Spot& spot : reduction.found) {
      if (spot.count && search.sources) read_sources(device, *search.sources, spot);
    }
    return reduction;
  }

  Reduction run_on_gpu(CudaDevice& device, const Search& search) {
    if (!search.extent) return {};
    Reduction whole = add(device, job_with_gaps(search));
    if (!whole.gpu) return whole;
    launch();
    whole.gpu->hand_over(whole.ticket, whole.ticket.stream);
    if (wait_for(whole)) {
      const std::lock_guard<std::mutex> guard(changing_);
      take_with_lock(whole);
    }
    if (search.axes.empty() || !is_any(whole.found)) return whole;
    std::vector<char> copy(search.extent * search.width);
    if (!device.read({{search.start, copy.size()}}, copy.data())) return failure();
    return run_on_host(device, search, copy.data());
  }

  GpuSlots& slots_of(CudaDevice& device) {
    GpuSlots& gpu = gpus_.try_emplace(device.index, device, kMostUnfinished).first->second;
    state_.require(!gpu.obstacle, gpu.obstacle);
    return gpu;
  }

  Reduction add(CudaDevice& device, const SearchJob& job) {
    if (state_.is_forked) return failure();  // A thread of the parent may have held the lock.
    const std::lock_guard<std::mutex> guard(changing_);
    GpuSlots& gpu = slots_of(device);
    if (gpu.obstacle || !state_.require(gpu.has_free_slot(), kNoRoomOnGpu)) return failure();
    return add_with_lock(gpu, job);
  }

  Reduction add_with_lock(GpuSlots& gpu, const SearchJob& job) {
    cuda::Stream stream = gpu.device.stream();
    if (unlaunched_ != &gpu || !gpu.can_add(stream)) launch_with_lock();
    Reduction reduction;
    reduction.gpu = &gpu;
    reduction.ticket = gpu.add(job, stream);
    unlaunched_ = &gpu;
    return reduction;
  }

  void launch_with_lock() {
    GpuSlots* gpu = unlaunched_;
    if (gpu) state_.expect(gpu->launch());
    unlaunched_ = nullptr;  // Only now may another thread go on to wait for its search.
  }

  // If this fails, the reduction has too. Its slot is never used again, as the kernel may yet run.
  bool wait_for(Reduction& reduction) {
    const InContext inside(reduction.gpu->device.context());
    if (state_.expect(driver.cuStreamSynchronize(reduction.ticket.stream))) return true;
    reduction = failure();
    return false;
  }

  void take_with_lock(Reduction& reduction) {
    const std::optional<Found> found = reduction.gpu->take(reduction.ticket);
    reduction.gpu = nullptr;
    reduction.has_failed = !state_.expect(found.has_value());
    if (found) reduction.found = *found;
  }

  GpuState& state_;
  std::mutex changing_;  // No one holds it while waiting for the program's kernels.
  std::map<int, GpuSlots> gpus_, graphs_;       // A graph keeps its slots for as long as it lives.
  std::atomic<GpuSlots*> unlaunched_{nullptr};  // The one that has jobs for its next launch.
};

}  // namespace gdb_torch
