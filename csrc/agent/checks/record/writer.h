// Writes the calls that have ended to a recording's files, each once it has all its fingerprints.
#pragma once

#include <deque>
#include <map>

#include "checks/record/files.h"
#include "checks/record/tensors.h"

namespace gdb_torch::record {

// All that a recording has of one call. Its tensors' operands are not used.
struct Entry {
  RecordedCall summary;  // Its `scalars` are at first a digest of the name alone.
  CallDetails details;
  std::vector<RecordedScalar> scalars;
  std::vector<Tensor> inputs, results;

  // Returns whether it has every fingerprint now.
  bool take_awaited() {
    const auto take = [](Tensor& tensor) { return tensor.take_awaited(); };
    return std::all_of(results.begin(), results.end(), take) &&
        std::all_of(inputs.begin(), inputs.end(), take);
  }
};

// Hold a lock for every call. Once one has returned false, `obstacle` says why.
class Writer {
 public:
  std::string obstacle;

  void start(const std::string& folder) {
    calls_.start(folder + "/calls");
    details_.start(folder + "/details");
  }

  Word written() const { return written_; }
  Word added() const { return written_ + waiting_.size(); }

  // Starts the fingerprints that are wanted of those on a GPU.
  void start_on_gpus(std::vector<Tensor>& tensors) {
    for (Tensor& tensor : tensors) {
      if (!tensor.facts.has_fingerprint || !tensor.is_on_gpu() || tensor.awaited) continue;
      auto& device = static_cast<CudaDevice&>(*tensor.operand->device);
      auto& gpu = gpus_.try_emplace(device.index, device).first->second;
      tensor.awaited = gpu.add(tensor.operand->view);
    }
    for (auto& [_, gpu] : gpus_) gpu.launch();
  }

  bool add(Entry& entry) {
    if (waiting_.empty() && entry.take_awaited()) return write(entry);
    waiting_.push_back(entry);
    return catch_up();
  }

  // Writes those that the GPUs have finished with.
  bool catch_up() {
    for (auto& [_, gpu] : gpus_) gpu.collect();
    for (; !waiting_.empty() && waiting_.front().take_awaited(); waiting_.pop_front()) {
      if (!write(waiting_.front())) return false;
    }
    for (const auto& [_, gpu] : gpus_) {
      if (gpu.obstacle) obstacle = gpu.obstacle;
    }
    return obstacle.empty();
  }

  // This cuts the files to their contents. Only at the end of the program may it wait for a GPU.
  bool finish(bool waits) {
    if (waits) {
      for (auto& [_, gpu] : gpus_) gpu.wait_and_collect();
      catch_up();
    }
    waiting_.clear();
    calls_.finish();
    details_.finish();
    return obstacle.empty();
  }

  // The parent goes on with its own files and GPUs.
  void after_fork_in_child() {
    gpus_.clear();
    waiting_.clear();
    obstacle.clear();
    written_ = 0;
  }

 private:
  static RecordedCall summary_of(const Entry& entry) {
    RecordedCall summary = entry.summary;
    for (const RecordedScalar& each : entry.scalars) {
      summary.scalars = with(with(summary.scalars, each.value), field<Word>(&each.tag, 0));
    }
    summary.scalars |= 1;
    for (const Tensor& input : entry.inputs) summary.given = with(summary.given, input.digest());
    for (const Tensor& result : entry.results) {
      const Word digest = result.digest();
      summary.results = with(summary.results, digest);
      const bool is_solid = result.facts.has_fingerprint && !result.facts.may_be_unwritten;
      if (is_solid) summary.solid = with(summary.solid, digest) | 1;
    }
    return summary;
  }

  bool write(Entry& entry) {
    RecordedCall summary = summary_of(entry);
    summary.details = details_.size();
    char* room = write_details(entry) ? calls_.extend(sizeof summary) : nullptr;
    if (!room) {
      obstacle = std::strerror(errno);
      return false;
    }
    const Word scalars = std::exchange(summary.scalars, 0);
    std::memcpy(room, &summary, sizeof summary);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    std::memcpy(room, &scalars, sizeof scalars);
    ++written_;
    return true;
  }

  bool write_details(Entry& entry) {
    entry.details.input_count = entry.inputs.size();
    entry.details.result_count = entry.results.size();
    entry.details.scalar_count = entry.scalars.size();
    const auto append = [&](const void* bytes, size_t size) {
      char* room = size ? details_.extend(size) : nullptr;
      if (room) std::memcpy(room, bytes, size);
      return room || !size;
    };
    if (!append(&entry.details, sizeof entry.details)) return false;
    for (const auto* tensors : {&entry.inputs, &entry.results}) {
      for (const Tensor& tensor : *tensors) {
        if (!append(&tensor.facts, sizeof tensor.facts)) return false;
        if (!append(tensor.sizes, tensor.facts.dims * sizeof(Word))) return false;
      }
    }
    return append(entry.scalars.data(), entry.scalars.size() * sizeof(RecordedScalar));
  }

  GrowingFile calls_, details_;
  Word written_ = 0;
  std::deque<Entry> waiting_;
  std::map<int, GpuFingerprints> gpus_;
};

}  // namespace gdb_torch::record
