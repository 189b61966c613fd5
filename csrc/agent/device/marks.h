// Tells how far each CUDA stream has got. Before some calls, the stream is asked to write the
// call's sequence number to a word of host memory. After a fault, the kernel's call lies between
// the mark that was written and the next one.
//
// A mark costs the host about 2.5 microseconds, so they are rationed by time.
#pragma once

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdint>
#include <ctime>
#include <mutex>

#include "abi/log.h"
#include "device/streams.h"

namespace gdb_torch {

enum class Need { kNone, kUsual, kUrgent };  // How much a call needs a mark of its own.

class Marks {
 public:
  // Returns the address of the stream's word, with kIsMarked if this call has a mark, or else 0.
  Word note(int device, Word sequence, Need need) {
    if (!may_mark_) return 0;
    if (!is_in_use_) is_in_use_ = true;
    if (!cuda_streams().is_found) return 0;
    const c10::Stream stream = cuda_streams().current(device);
    std::unique_lock<std::mutex> guard(changing_);
    const size_t slot = slot_of(stream);
    if (slot == kMostStreams || !map_words()) return 0;
    Known& known = streams_[slot];
    const Word address = reinterpret_cast<Word>(words_ + slot);
    const uint16_t count = ++known.calls;
    const uint16_t gap = count - known.calls_at_mark;
    const bool is_due = !known.has_mark || gap >= kLongestGap;
    if (!(is_due || may_spend(need))) return address;
    if (!write(stream, slot, sequence << kMarkCountBits | count)) return address;
    known.has_mark = true;
    known.calls_at_mark = count;
    guard.unlock();
    if (has_device_failed_ && gap <= kLongestGap) wait_for_room(stream, words_[slot], count);
    return address | kIsMarked;
  }

  // When a stream's queue of about a thousand launches is full, the host waits inside the driver,
  // and holds a lock that keeps cuda-gdb out. From now on it waits here, a little sooner.
  void limit_run_ahead(bool (*has_device_failed)()) { has_device_failed_ = has_device_failed; }

  // If CUDA had started, the child cannot use it.
  void after_fork_in_child() {
    if (is_in_use_) may_mark_ = false;
  }

 private:
  static constexpr size_t kMostStreams = 512;
  static constexpr uint16_t kLongestGap = 32, kFurthestAhead = 384;

  // Unspent time is saved up, so each call of a short burst gets its mark.
  class Ration {
   public:
    Ration(int64_t microseconds_for_each, int64_t most_saved)
        : price_(microseconds_for_each), most_saved_(most_saved) {}

    bool may_spend() {
      timespec time{};
      clock_gettime(CLOCK_MONOTONIC_COARSE, &time);
      const int64_t now = time.tv_sec * 1000000 + time.tv_nsec / 1000;
      paid_until_ = std::max(paid_until_, now - most_saved_ * price_);
      if (paid_until_ > now) return false;
      paid_until_ += price_;
      return true;
    }

   private:
    int64_t price_, most_saved_, paid_until_ = INT64_MIN;
  };

  struct Known {
    c10::StreamId id;
    c10::DeviceIndex device;
    bool has_mark;
    uint16_t calls, calls_at_mark;
  };

  void wait_for_room(c10::Stream stream, const volatile Word& word, uint16_t count) const {
    cuda::Stream handle = cuda_streams().handle(&stream);
    for (unsigned tries = 1; static_cast<int16_t>(count - word) > kFurthestAhead; ++tries) {
      if (tries % 64 == 0 && driver.cuStreamQuery.status(handle) != cuda::kNotReady) return;
      if (has_device_failed_()) return;
      usleep(tries < 256 ? 20 : 1000);
    }
  }

  size_t slot_of(c10::Stream stream) {
    size_t slot = 0;
    for (; slot < count_; ++slot) {
      if (streams_[slot].id == stream.id() && streams_[slot].device == stream.device_index()) break;
    }
    if (slot == count_ && count_ < kMostStreams) {
      streams_[count_++] = {stream.id(), stream.device_index(), false, 0, 0};
    }
    return slot;
  }

  // It is shared memory so that a fork does not move it from under the device. So it is made late,
  // or else children that each start CUDA would share it too.
  bool map_words() {
    if (words_) return true;
    constexpr int kFlags = MAP_SHARED | MAP_ANONYMOUS;
    void* words = mmap(nullptr, kMostStreams * sizeof(Word), PROT_READ | PROT_WRITE, kFlags, -1, 0);
    if (words != MAP_FAILED) words_ = static_cast<Word*>(words);
    return words_ != nullptr;
  }

  bool may_spend(Need need) {
    return need != Need::kNone && (need == Need::kUrgent ? urgent_ : usual_).may_spend();
  }

  bool write(c10::Stream stream, size_t slot, Word mark) {
    int device = kNoDevice;
    // The default stream is that of the current device, which need not yet be the tensor's.
    if (!driver.cuCtxGetDevice(&device) || device != stream.device_index()) return false;
    cuda::Stream handle = cuda_streams().handle(&stream);
    if (may_be_captured(handle)) return false;
    if (!is_registered_) {
      constexpr size_t kBytes = kMostStreams * sizeof(Word);
      may_mark_ = driver.cuMemHostRegister(words_, kBytes, cuda::kPortableAndMapped);
      is_registered_ = true;
    }
    cuda::Address address = nullptr;
    return may_mark_ && driver.cuMemHostGetDevicePointer(&address, words_ + slot, 0) &&
        driver.cuStreamWriteValue64(handle, address, mark, 0);
  }

  std::atomic<bool> may_mark_{true}, is_in_use_{false};
  bool (*has_device_failed_)() = nullptr;  // It is set only if the host's lead is limited.
  std::mutex changing_;
  Word* words_ = nullptr;
  Known streams_[kMostStreams] = {};
  size_t count_ = 0;
  Ration usual_{4000, 64}, urgent_{400, 128};  // So they take under 1% of the time.
  bool is_registered_ = false;
};

}  // namespace gdb_torch
