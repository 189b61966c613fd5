// torch's current CUDA streams. A c10::cuda::CUDAStream is a c10::Stream and no more, so its own
// header, which needs CUDA's, is not used.
#pragma once

#include <c10/core/Stream.h>

#include "device/driver.h"

namespace gdb_torch {

constexpr int kNoDevice = -2, kCurrentDevice = -1;

class CudaStreams {
 public:
  // Whether torch is built for CUDA, and has loaded a driver that is recent enough.
  bool is_found = false;

  CudaStreams() {
    is_found = find_function(current_, "libc10_cuda.so", "_ZN3c104cuda20getCurrentCUDAStreamEa") &&
        find_function(handle_, "libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv") &&
        driver.cuStreamWriteValue64.exists();
  }

  c10::Stream current(int device) const {
    const auto index = static_cast<c10::DeviceIndex>(device);
    return current_ ? current_(index) : c10::Stream(c10::Stream::DEFAULT, {c10::kCUDA, index});
  }

  cuda::Stream handle(const c10::Stream* stream) const {
    return handle_ ? handle_(stream) : nullptr;
  }

 private:
  c10::Stream (*current_)(c10::DeviceIndex) = nullptr;
  cuda::Stream (*handle_)(const c10::Stream*) = nullptr;
};

// Call this only once the program has a tensor on a GPU.
inline const CudaStreams& cuda_streams() {
  static const CudaStreams functions;
  return functions;
}

// It is true too if the driver cannot tell.
inline bool may_be_captured(cuda::Stream stream) {
  int is_captured = 0;
  return !driver.cuStreamIsCapturing(stream, &is_captured) || is_captured;
}

// It is false too once the capture has failed.
inline bool is_being_captured(cuda::Stream stream) {
  constexpr int kActive = 1;
  int status = 0;
  return stream && driver.cuStreamIsCapturing(stream, &status) && status == kActive;
}

}  // namespace gdb_torch
