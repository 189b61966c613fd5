// Keeps the latest runs of compiled regions with their inputs, so that one can be made again
// operator by operator once it has failed.
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <unordered_map>

#include "core/log.h"
#include "device/devices.h"
#include "history/storages.h"

namespace gdb_torch {

inline Word version_of(c10::TensorImpl* tensor) {
  return tensor->is_inference() ? 0 : tensor->version_counter().current_version();
}

class Runs {
 public:
  // A NaN is reported long after its run, whose inputs may have been freed by then. Otherwise only
  // small inputs on the host are copied, in case the region changes them itself.
  std::atomic<bool> copies_large_inputs{false};

  explicit Runs(StorageTable& storages) : storages_(storages) {}

  static RegionRun& at(Word number) { return gdb_torch_history.runs[number % kKeptRuns]; }

  RegionRun& begin_forward(std::string_view region) {
    fresh_after_ = std::exchange(latest_orders_[region.data()], gdb_torch_history.order);
    return begin(region);
  }

  // There is none if the run that made this node of autograd is not known.
  RegionRun* begin_backward(Word node, Word thread) {
    const Word count = gdb_torch_history.run_count;
    for (Word number = count; number && count - number < kKeptRuns - 1; --number) {
      const RegionRun& forward = at(number);
      if (forward.thread != thread || node < forward.first_node || node >= forward.end_of_nodes) {
        continue;
      }
      fresh_after_ = forward.order;
      RegionRun& run = begin({forward.region, forward.region_size});
      run.forward = number;
      return &run;
    }
    return nullptr;
  }

  static RunInput& add_value(RegionRun& run, Argument argument) {
    RunInput& input = input_of(run, run.input_count++);
    ++gdb_torch_history.run_input_count;
    input.argument = argument;
    input.facts = {};
    input.version = input.copy = 0;
    return input;
  }

  void add_tensor(RegionRun& run, c10::TensorImpl* tensor, bool is_parameter) {
    RunInput& input = add_value(run, {Tag::kTensor, reinterpret_cast<Word>(tensor)});
    if (!is_plain(tensor)) return;
    input.facts = facts_of(tensor);
    input.version = version_of(tensor);
    int64_t* strides = std::copy(tensor->sizes().begin(), tensor->sizes().end(), input.shape);
    std::copy(tensor->strides().begin(), tensor->strides().end(), strides);
    // Its record will tell whether it is still alive.
    const auto* known = storages_.find_or_add(tensor->unsafe_storage().unsafeGetStorageImpl());
    if (known && known->batch && (!run.batch || run.batch == known->batch)) {
      run.batch = known->batch;
      input.facts.sample_layout = known->sample_layout;
    }
    if (is_parameter) return;
    if (tensor->is_cpu()) copy_on_host(input);
    // Each copy takes a launch, and what was there for an earlier run is likely to stay.
    const bool is_fresh = known && known->made_order > fresh_after_;
    if (tensor->is_cuda() && is_fresh && copies_large_inputs) copy_on_gpu(input);
  }

  // `now` is the run that is taking the memory.
  void note_overwritten(const void* tensor, const void* storage, Word now) const {
    History& history = gdb_torch_history;
    const StorageHistory* known = storages_.find(storage);
    Word maker = known && known->made_order ? history.run_count : 0;
    while (maker && at(maker).number == maker && at(maker).order >= known->made_order) --maker;
    history.overwritten[history.overwritten_count++ % kKeptOverwritten] = {
        tensor, storage, maker, now};
  }

  static RunInput& input_of(const RegionRun& run, Word position) {
    return gdb_torch_history.run_inputs[(run.first_input + position) % kKeptRunInputs];
  }

 private:
  static constexpr size_t kSmallInput = 1 << 12, kSmallRing = 1 << 20, kLargeRing = 1 << 26;

  RegionRun& begin(std::string_view region) {
    History& history = gdb_torch_history;
    if (!history.runs) map_rings();
    if (!static_cast<uint32_t>(++history.run_count)) ++history.run_count;  // 0 is for none.
    RegionRun& run = at(history.run_count);
    run = {history.run_count, region.data(), region.size(), 0, history.order};
    run.first_node = run.end_of_nodes = at::sequence_number::peek();
    run.thread = at::RecordFunction::currentThreadId();
    run.first_input = history.run_input_count;
    run.frame_count = note_frames(newest_python_frame(), run.frames, kFramesOfARun);
    for (size_t at = 0; at < run.frame_count; ++at) keep_code_alive(run.frames[at].code);
    room_for_copies_ = history.host_copies.size / 4;
    return run;
  }

  void map_rings() const {
    History& history = gdb_torch_history;
    history.run_inputs = map_array<RunInput>(kKeptRunInputs);
    const size_t size = copies_large_inputs ? kLargeRing : kSmallRing;
    history.host_copies = {map_array<char>(size), size, 0};
    history.runs = map_array<RegionRun>(kKeptRuns);
  }

  static Bytes bytes_of(const RunInput& input) {
    const auto* sizes = reinterpret_cast<const Word*>(input.shape);
    return LoggedTensor{nullptr, input.facts, sizes, sizes + input.facts.dims}.bytes();
  }

  // Where the input's copy is to go, or null.
  char* make_room(CopyRing& ring, RunInput& input, size_t size) {
    if (!ring.bytes || !size || size > room_for_copies_) return nullptr;
    room_for_copies_ -= size;
    const Word left = ring.size - ring.written % ring.size;
    if (size > left) ring.written += left;
    char* place = ring.bytes + ring.written % ring.size;
    input.copy = ring.written + 1;
    ring.written += round_up(size, 16);
    return place;
  }

  void copy_on_host(RunInput& input) {
    const Bytes bytes = bytes_of(input);
    if (bytes.size > kSmallInput && !copies_large_inputs) return;
    char* place = make_room(gdb_torch_history.host_copies, input, bytes.size);
    if (place) std::memcpy(place, bytes.start, bytes.size);
  }

  void copy_on_gpu(RunInput& input) {
    if (!cuda_streams().is_found) return;
    Device& gpu = devices.gpu(input.facts.device_index);
    if ((gpu_of_copies_ && gpu_of_copies_ != &gpu) || !gpu.is_usable()) return;
    CopyRing& ring = gdb_torch_history.gpu_copies;
    if (!std::exchange(gpu_of_copies_, &gpu)) ring = {gpu.allocate(kLargeRing), kLargeRing, 0};
    const Bytes bytes = bytes_of(input);
    if (char* place = make_room(ring, input, bytes.size))
      gpu.copy({place, bytes.size}, bytes.start);
  }

  StorageTable& storages_;
  size_t room_for_copies_ = 0;  // What the latest run may still take of the rings.
  Device* gpu_of_copies_ = nullptr;
  std::unordered_map<const char*, Word> latest_orders_;  // The history's, at each region's run.
  Word fresh_after_ = 0;  // The latest run's inputs are new if they were made after this order.
};

}  // namespace gdb_torch
