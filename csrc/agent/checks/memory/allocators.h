// Puts the guarded heaps in place of torch's allocators. Only a few of their virtual functions are
// replaced, so the rest, such as CUDA graphs' pools, works as ever on what is passed through.
#pragma once

#include <c10/core/CPUAllocator.h>
#include <c10/core/impl/DeviceGuardImplInterface.h>

#include <array>

#include "checks/memory/guarded_heap.h"
#include "core/python_api.h"
#include "hooks/imports.h"

namespace gdb_torch {

inline void free_block(void* data) {
  std::unique_lock<Lock> lock(memory_state.lock);
  Block* block = live_block(data);
  if (!block) {  // c10's raw_deallocate sends here what torch's own allocator has made.
    lock.unlock();
    return memory_state.torchs_host_free(data);
  }
  Device& device = *block->device;
  // An extension's static tensor is destroyed after CUDA has ended.
  if (device.is_gpu() && !Py_IsInitialized()) return;
  if ((!device.is_gpu() || block->is_exposed) && device.is_usable()) {
    const Damage damage = damage_of(device, {block}, !device.is_gpu());
    if (damage.block) stop_at(write_outside(damage, block->is_maker_running));
  }
  if (!device.is_gpu()) c10::profiledCPUMemoryReporter().Delete(data);
  for (Check* check = runtime.first_check; check && device.is_gpu(); check = check->next) {
    check->note_release(block->tensor, block->stream, block->other_streams);
  }
  heap_of(device).give_back(*block);
}

inline void find_torchs_code() {
  const auto collect = [](dl_phdr_info* file, size_t, void*) {
    for (int at = 0; is_torchs_library(file->dlpi_name) && at < file->dlpi_phnum; ++at) {
      const auto& part = file->dlpi_phdr[at];
      if (part.p_type != PT_LOAD || !(part.p_flags & PF_X)) continue;
      memory_state.torchs_code.push_back(
          {reinterpret_cast<char*>(file->dlpi_addr + part.p_vaddr), part.p_memsz});
    }
    return 0;
  };
  dl_iterate_phdr(collect, nullptr);
}

// Whether the memory is for other code's own use, as with raw_allocate, and not for a tensor. With
// no operator running, torch itself still makes storages, such as those of compiled code.
inline bool is_raw_request(const CheckedCall* call, const void* caller) {
  if (call && !call->traits.is_scope) return call->traits.is_foreign;
  const auto has_caller = [&](Bytes code) { return holds(code, caller); };
  return std::none_of(memory_state.torchs_code.begin(), memory_state.torchs_code.end(), has_caller);
}

// Returns null if torch's own allocator is to serve it.
inline void* allocate_block(Device& device, size_t size, const void* caller) {
  constexpr size_t kLeastAlignment = 16, kLargest = size_t{1} << 46;
  if (is_own_work()) return nullptr;
  const CheckedCall* call = checked_calls().innermost();
  const bool is_raw = is_raw_request(call, caller);
  Request request{
      size, memory_state.guards_exactly ? 1 : kLeastAlignment, call && call->traits.makes_empty};
  if (is_raw || (call && call->traits.uses_library)) request.alignment = device.is_gpu() ? 256 : 64;
  // A GPU's raw memory goes back to torch's allocator without passing through here.
  const bool is_torchs =
      device.is_gpu() && (is_raw || memory_state.pools_in_use || !device.is_usable());
  const Locked locked(memory_state.lock);
  Block* block = is_torchs || size > kLargest ? nullptr : heap_of(device).take(request);
  if (!block) {
    count_tensor("tensors that stayed with torch's allocator, such as those of CUDA graphs");
    return nullptr;
  }
  memory_state.on_new_block(*block);
  for (Check* check = runtime.first_check; check && device.is_gpu(); check = check->next) {
    check->note_allocation(block->tensor, block->stream);
  }
  return block->tensor.start;
}

inline c10::DataPtr allocate_on_host(c10::Allocator* self, size_t size) {
  void* data = size ? allocate_block(devices.host, size, __builtin_return_address(0)) : nullptr;
  if (!data) return memory_state.torchs_host_allocate(self, size);
  c10::profiledCPUMemoryReporter().New(data, size);
  return {data, data, free_block, c10::Device(c10::DeviceType::CPU)};
}

inline c10::DataPtr allocate_on_gpu(c10::Allocator* self, size_t size) {
  const c10::Device device = cuda_streams().current(kCurrentDevice).device();
  const void* caller = __builtin_return_address(0);
  void* data = size ? allocate_block(devices.gpu(device.index()), size, caller) : nullptr;
  if (!data) return memory_state.torchs_gpu_allocate(self, size);
  return {data, data, free_block, device};
}

inline void record_stream(c10::Allocator* self, const c10::DataPtr& data, c10::Stream stream) {
  if (data.get_deleter() != free_block)
    return memory_state.torchs_record_stream(self, data, stream);
  void* handle = cuda_streams().handle(&stream);
  const Locked locked(memory_state.lock);
  Block* block = live_block(data.get());
  if (!block || handle == block->stream) return;
  std::vector<void*>& others = block->other_streams;
  if (std::find(others.begin(), others.end(), handle) == others.end()) others.push_back(handle);
}

inline void**& table_of(c10::Allocator* allocator) { return *reinterpret_cast<void***>(allocator); }

// A pointer to a virtual function begins with its offset in the table, plus one.
template <typename Method>
size_t slot_of(Method method) {
  return field<size_t>(&method, 0) / sizeof(void*);
}

template <typename Function>
Function replace_virtual(c10::Allocator* allocator, size_t slot, Function replacement) {
  void** entry = table_of(allocator) + slot;
  const auto original = reinterpret_cast<Function>(*entry);
  write_to_library(entry, reinterpret_cast<void*>(replacement));
  return original;
}

inline thread_local size_t probed_slot;

template <size_t... kSlots>
std::array<void (*)(), sizeof...(kSlots)> probes(std::index_sequence<kSlots...>) {
  return {+[] { probed_slot = kSlots; }...};
}

// Its declaration needs CUDA's headers. So torch is made to call it, on a table of probes.
inline size_t slot_of_record_stream(c10::Allocator* allocator) {
  auto table = probes(std::make_index_sequence<128>());
  void** real = std::exchange(table_of(allocator), reinterpret_cast<void**>(table.data()));
  const c10::Stream stream(c10::Stream::DEFAULT, c10::Device(c10::DeviceType::CUDA, 0));
  c10::impl::getDeviceGuardImpl(c10::DeviceType::CUDA)
      ->recordDataPtrOnStream(c10::DataPtr(), stream);
  table_of(allocator) = real;
  return probed_slot;
}

inline void replace_host_allocator() {
  find_torchs_code();
  c10::Allocator* allocator = c10::GetCPUAllocator();
  memory_state.torchs_host_free = allocator->raw_deleter();
  c10::DeleterFnPtr (*our_deleter)() = []() -> c10::DeleterFnPtr { return free_block; };
  replace_virtual(allocator, slot_of(&c10::Allocator::raw_deleter), our_deleter);
  memory_state.torchs_host_allocate =
      replace_virtual(allocator, slot_of(&c10::Allocator::allocate), allocate_on_host);
}

// It is null if this torch does not show its allocator, as before release 2.0.
inline c10::Allocator* gpu_allocator() {
  c10::Allocator** current = nullptr;
  find_function(current, "libc10_cuda.so", "_ZN3c104cuda20CUDACachingAllocator9allocatorE");
  return current ? *current : nullptr;
}

// A program can put an allocator of its own in the place of torch's.
inline bool is_replaced(c10::Allocator* allocator, Allocate ours) {
  return allocator &&
      table_of(allocator)[slot_of(&c10::Allocator::allocate)] == reinterpret_cast<void*>(ours);
}

inline bool replace_gpu_allocator() {
  c10::Allocator* allocator = gpu_allocator();
  if (!allocator) return false;
  memory_state.torchs_record_stream =
      replace_virtual(allocator, slot_of_record_stream(allocator), record_stream);
  memory_state.torchs_gpu_allocate =
      replace_virtual(allocator, slot_of(&c10::Allocator::allocate), allocate_on_gpu);
  return true;
}

}  // namespace gdb_torch
