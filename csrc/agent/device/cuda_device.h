// A GPU's memory, as a Device. Work that the driver refuses becomes the GpuState's obstacle, unless
// the caller is told and can do without it.
#pragma once

#include <algorithm>
#include <mutex>
#include <utility>

#include "device/device.h"
#include "device/gpu_state.h"
#include "device/share_list.h"
#include "device/streams.h"

namespace gdb_torch {

// Makes a context the thread's own for a while, which it nearly always is already.
class InContext {
 public:
  explicit InContext(cuda::Context context) {
    driver.cuCtxGetCurrent(&before_);
    is_other_ = before_ != context && driver.cuCtxPushCurrent(context);
  }
  InContext(const InContext&) = delete;
  InContext& operator=(const InContext&) = delete;
  ~InContext() {
    if (is_other_) driver.cuCtxPopCurrent(&before_);
  }

 private:
  cuda::Context before_ = nullptr;
  bool is_other_ = false;
};

class CudaDevice final : public Device {
 public:
  CudaDevice(int number, GpuState& state) : state_(state) {
    index = properties_.location.device = number;
    most_mappings = 1 << 16;
    int count = 0;
    is_ready_ = driver.cuDevicePrimaryCtxRetain(&context_, number) &&
        driver.cuMemGetAllocationGranularity(&page, &properties_, 0) &&
        driver.cuDeviceGetCount(&count);
    state_.require(is_ready_ || state_.is_forked, kNoContext);
    guard = 2 * page;
    for (int peer = 0; peer < count; ++peer) {
      int has_access = peer == number;
      if (!has_access) driver.cuDeviceCanAccessPeer(&has_access, peer, number);
      if (has_access) access_.emplace_back().location.device = peer;
    }
  }

  cuda::Context context() const { return context_; }

  bool is_usable() override {
    if (!is_ready_ || state_.is_forked || state_.is_capturing) return false;
    cuda::Stream current = stream();
    return !current || !may_be_captured(current);
  }

  bool is_captured() override { return is_ready_ && is_being_captured(stream()); }

  cuda::Stream stream() override {
    const c10::Stream current = cuda_streams().current(index);
    return cuda_streams().handle(&current);
  }

  bool is_idle(cuda::Stream other) override {
    const InContext inside(context_);
    return driver.cuStreamQuery(other);
  }

  void wait_for_stream() override {
    const InContext inside(context_);
    state_.expect(driver.cuStreamSynchronize(stream()));
  }

  void wait_for_all() override {
    const InContext inside(context_);
    state_.expect(driver.cuCtxSynchronize());
  }

  char* map(size_t size) override {
    const InContext inside(context_);
    char* whole = nullptr;
    if (!driver.cuMemAddressReserve(&whole, size + 2 * guard, page, nullptr, 0)) return nullptr;
    if (open({whole + guard, size})) return whole + guard;
    forget({whole + guard, size});
    return nullptr;
  }

  bool open(Bytes mapping) override {
    const InContext inside(context_);
    cuda::Allocation memory = 0;
    cuda::AllocationProperties shareable = properties_;
    shareable.handle_types = cuda::kFileDescriptor;
    const bool is_shareable = driver.cuMemCreate(&memory, mapping.size, &shareable, 0);
    if (!is_shareable && !driver.cuMemCreate(&memory, mapping.size, &properties_, 0)) return false;
    const bool is_mapped = driver.cuMemMap(mapping.start, mapping.size, 0, memory, 0);
    driver.cuMemRelease(memory);  // It lasts as long as its mapping.
    if (!is_mapped) return false;
    if (driver.cuMemSetAccess(mapping.start, mapping.size, access_.data(), access_.size())) {
      if (is_shareable) list(mapping, true);
      return true;
    }
    close(mapping);
    return false;
  }

  void close(Bytes mapping) override {
    const InContext inside(context_);
    share_list.remove(mapping);
    driver.cuMemUnmap(mapping.start, mapping.size);
  }

  void forget(Bytes mapping) override {
    const InContext inside(context_);
    driver.cuMemAddressFree(mapping.start - guard, mapping.size + 2 * guard);
  }

  char* allocate(size_t size) override {
    const InContext inside(context_);
    char* start = nullptr;
    if (!driver.cuMemAlloc(&start, size)) return nullptr;
    list({start, size}, false);
    return start;
  }

  void free(char* start) override {
    const InContext inside(context_);
    share_list.remove({start, 1});
    driver.cuMemFree(start);
  }

  // The driver fills only whole, aligned words. The bytes before and after those are copied.
  void fill(Bytes to, uint32_t word) override {
    const InContext inside(context_);
    const size_t head = std::min(to.size, -reinterpret_cast<uintptr_t>(to.start) % sizeof word);
    const size_t count = (to.size - head) / sizeof word, tail = (to.size - head) % sizeof word;
    const uint32_t turned = (word * uint64_t{0x100000001}) >> (8 * head);
    copy({to.start, head}, &word);
    if (count) state_.expect(driver.cuMemsetD32Async(to.start + head, turned, count, stream()));
    copy({to.start + to.size - tail, tail}, &turned);
  }

  void copy(Bytes to, const void* from) override {
    if (!to.size) return;
    const InContext inside(context_);
    state_.expect(driver.cuMemcpyAsync(to.start, from, to.size, stream()));
  }

  // Each copy to the host would wait, so small parts are first put together on the device.
  bool read(const std::vector<Bytes>& from, char* to) override {
    const InContext inside(context_);
    const std::lock_guard<std::mutex> lock(using_scratch_);
    if (!scratch_) scratch_ = allocate(kScratchBytes);
    return state_.require(scratch_, kNoRoomOnGpu) && state_.expect(gather(from, to));
  }

  // For an address that may be bad, which is no obstacle.
  bool fetch(Bytes from, char* to) {
    const InContext inside(context_);
    cuda::Stream current = stream();
    return (!from.size || driver.cuMemcpyDtoHAsync(to, from.start, from.size, current)) &&
        driver.cuStreamSynchronize(current);
  }

 private:
  static constexpr size_t kScratchBytes = 1 << 18;

  // Each small tensor has a page of its own, and the debugger reads those quickly enough.
  void list(Bytes memory, bool is_mapped) const {
    if (memory.size <= page) return;
    share_list.add(memory, is_mapped);
    share_list.share_if_eager(memory);
  }

  bool gather(const std::vector<Bytes>& from, char* to) {
    size_t used = 0;
    for (const Bytes& part : from) {
      if (used + part.size > kScratchBytes) {
        if (!fetch({scratch_, used}, to)) return false;
        to += std::exchange(used, 0);
      }
      if (part.size > kScratchBytes) {
        if (!fetch(part, to)) return false;
        to += part.size;
      } else if (part.size) {
        if (!driver.cuMemcpyAsync(scratch_ + used, part.start, part.size, stream())) return false;
        used += part.size;
      }
    }
    return fetch({scratch_, used}, to);
  }

  GpuState& state_;
  bool is_ready_ = false;
  cuda::Context context_ = nullptr;
  cuda::AllocationProperties properties_;
  std::vector<cuda::Access> access_;
  std::mutex using_scratch_;
  char* scratch_ = nullptr;
};

}  // namespace gdb_torch
