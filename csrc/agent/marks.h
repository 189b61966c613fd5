// Tells how far each CUDA stream has got. Before some calls, the stream is asked to write the call's
// sequence number to a word of host memory. After a fault, the kernel's call lies between the mark
// that was written and the next one.
//
// A mark costs the host about 2.5 microseconds, so they are rationed by time.
#pragma once

#include <c10/core/Stream.h>
#include <dlfcn.h>
#include <sys/mman.h>

#include <atomic>
#include <chrono>
#include <cstdint>
#include <mutex>

namespace gdb_torch {

using Word = uint64_t;

constexpr int kNoDevice = -2, kCurrentDevice = -1;
constexpr Word kIsMarked = 1;  // It is added to the address of the stream's word.

inline std::atomic<bool> is_capturing{false};  // Whether a CUDA graph is being captured.
inline std::atomic<bool> may_mark{true};

template <typename Function>
bool find_function(Function*& function, const char* library, const char* name) {
  void* loaded = dlopen(library, RTLD_LAZY | RTLD_NOLOAD);
  function = loaded ? reinterpret_cast<Function*>(dlsym(loaded, name)) : nullptr;
  return function != nullptr;
}

// The agent is built without CUDA's headers. A c10::cuda::CUDAStream is a c10::Stream and no more.
struct CudaStreams {
  c10::Stream (*current)(c10::DeviceIndex);
  void* (*handle)(const c10::Stream*);
  int (*context_device)(int*);
  int (*capture_status)(void*, int*);
  int (*register_memory)(void*, size_t, unsigned);
  int (*device_address)(Word*, void*, unsigned);
  int (*write_word)(void*, Word, Word, unsigned);

  const bool is_found =
      find_function(current, "libc10_cuda.so", "_ZN3c104cuda20getCurrentCUDAStreamEa") &&
      find_function(handle, "libc10_cuda.so", "_ZNK3c104cuda10CUDAStream6streamEv") &&
      find_function(context_device, "libcuda.so.1", "cuCtxGetDevice") &&
      find_function(capture_status, "libcuda.so.1", "cuStreamIsCapturing") &&
      find_function(register_memory, "libcuda.so.1", "cuMemHostRegister_v2") &&
      find_function(device_address, "libcuda.so.1", "cuMemHostGetDevicePointer_v2") &&
      find_function(write_word, "libcuda.so.1", "cuStreamWriteValue64_v2");
};

inline const CudaStreams& cuda_streams() {
  static const CudaStreams functions{};
  return functions;
}

class Marks {
 public:
  // Returns the address of the stream's word, with kIsMarked if this call has a mark, or else 0.
  Word note(int device, Word sequence, bool is_urgent) {
    const c10::Stream stream = cuda_.current(device);
    std::lock_guard<std::mutex> guard(changing_);
    const size_t slot = slot_of(stream);
    if (slot == kMostStreams) return 0;
    const Word address = reinterpret_cast<Word>(words_ + slot);
    const bool wants_mark = !streams_[slot].has_mark || may_spend(is_urgent);
    if (!wants_mark || !write(stream, slot, sequence)) return address;
    streams_[slot].has_mark = true;
    return address | kIsMarked;
  }

 private:
  using Clock = std::chrono::steady_clock;
  static constexpr size_t kMostStreams = 512;
  static constexpr std::chrono::microseconds kPrice{400};  // So they take under 1% of the time.
  static constexpr int kSavedMarks = 64;

  size_t slot_of(c10::Stream stream) {
    size_t slot = 0;
    for (; slot < count_; ++slot) {
      if (streams_[slot].id == stream.id() && streams_[slot].device == stream.device_index()) break;
    }
    if (slot == count_ && count_ < kMostStreams) {
      streams_[count_++] = {stream.id(), stream.device_index(), false};
    }
    return slot;
  }

  // Unspent time is saved up, so each call of a short burst gets its mark.
  bool may_spend(bool is_urgent) {
    const Clock::time_point now = Clock::now();
    paid_until_ = std::max(paid_until_, now - kSavedMarks * kPrice);
    if (paid_until_ > (is_urgent ? now + kSavedMarks * kPrice : now)) return false;
    paid_until_ += kPrice;
    return true;
  }

  bool write(c10::Stream stream, size_t slot, Word sequence) {
    int device = kNoDevice, is_captured = 1;
    // The default stream is that of the current device, which need not yet be the tensor's.
    if (cuda_.context_device(&device) || device != stream.device_index()) return false;
    void* handle = cuda_.handle(&stream);
    if (cuda_.capture_status(handle, &is_captured) || is_captured) return false;
    if (!is_registered_) {
      constexpr unsigned kPortableAndMapped = 3;
      may_mark = !cuda_.register_memory(words_, kMostStreams * sizeof(Word), kPortableAndMapped);
      is_registered_ = true;
    }
    Word address;
    return may_mark && !cuda_.device_address(&address, words_ + slot, 0) &&
        !cuda_.write_word(handle, address, sequence, 0);
  }

  struct Known {
    c10::StreamId id;
    int device;
    bool has_mark;
  };

  const CudaStreams& cuda_ = cuda_streams();
  // It is shared memory so that a fork does not move it from under the device.
  Word* const words_ = static_cast<Word*>(mmap(
      nullptr, kMostStreams * sizeof(Word), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0));
  std::mutex changing_;
  Known streams_[kMostStreams];
  size_t count_ = 0;
  Clock::time_point paid_until_;
  bool is_registered_ = false;
};

inline Word note_launch(int device, Word sequence, bool is_urgent) {
  static Marks* const marks = cuda_streams().is_found ? new Marks : nullptr;
  return marks && may_mark ? marks->note(device, sequence, is_urgent) : 0;
}

}  // namespace gdb_torch
