// All that the agent keeps about the host's and the GPUs' memory and streams.
#pragma once

#include <memory>

#include "core/runtime.h"
#include "device/cuda_device.h"
#include "device/host.h"
#include "device/marks.h"
#include "device/reductions.h"

namespace gdb_torch {

// A fork needs none of the locks in here. They are taken only once a GPU is in use, and then the
// child, which cannot use CUDA, takes none.
class Devices : public GpuState, public Part {
 public:
  Host host;
  Marks marks;
  Reductions reductions{*this};

  Devices() : Part(Level::kDevice) {}

  Device& gpu(int number) { return cuda_device(number); }

  // Reads any GPU's memory, and returns false for a bad address.
  bool read_gpu(Bytes from, char* to) {
    int number = 0;
    return driver.cuPointerGetAttribute(&number, cuda::kDeviceOfPointer, from.start) &&
        cuda_device(number).fetch(from, to);
  }

  void after_fork_in_child() override {
    marks.after_fork_in_child();
    const auto is_in_use = [](const CudaDevice* device) { return device != nullptr; };
    if (std::any_of(std::begin(gpus_), std::end(gpus_), is_in_use)) is_forked = true;
  }

 private:
  static constexpr int kMostGpus = 128;  // c10::DeviceIndex can count no more.

  CudaDevice& cuda_device(int number) {
    CudaDevice* known = gpus_[number];
    if (known) return *known;
    auto made = std::make_unique<CudaDevice>(number, *this);
    return gpus_[number].compare_exchange_strong(known, made.get()) ? *made.release() : *known;
  }

  std::atomic<CudaDevice*> gpus_[kMostGpus] = {};
};

GDB_TORCH_SHARED Devices& devices;

}  // namespace gdb_torch
