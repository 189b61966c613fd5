// Makes the handle by which another process opens an allocation on a GPU.
#pragma once

#include <cstring>

#include "abi/sharing.h"
#include "device/driver.h"

namespace gdb_torch {

constexpr SharedMemory kNotShared{0, 0, kNoDescriptor, {}, {}};

// Runs work in the context that the address belongs to.
template <typename Work>
bool in_context_of(cuda::Address address, Work work) {
  cuda::Context context = nullptr;
  int device = 0;
  if (!driver.cuPointerGetAttribute(&device, cuda::kDeviceOfPointer, address)) return false;
  // Mapped memory has none.
  driver.cuPointerGetAttribute(&context, cuda::kContextOfPointer, address);
  if (!context && !driver.cuDevicePrimaryCtxRetain(&context, device)) return false;
  if (!driver.cuCtxPushCurrent(context)) return false;
  const bool has_worked = work();
  driver.cuCtxPopCurrent(&context);
  return has_worked;
}

// Whether it was mapped piece by piece, as in an expandable segment.
inline bool is_mapped_memory(cuda::Address address) {
  cuda::Allocation piece = 0;
  if (!driver.cuMemRetainAllocationHandle(&piece, address)) return false;
  driver.cuMemRelease(piece);
  return true;
}

// The thread needs a context. Mapped memory is shared by a descriptor, which the caller must close,
// because the memory lasts as long as that does.
inline SharedMemory share_allocation(cuda::Address address, bool is_mapped) {
  SharedMemory shared = kNotShared;
  cuda::Address start = nullptr;
  int device = 0;
  if (!driver.cuPointerGetAttribute(&device, cuda::kDeviceOfPointer, address) ||
      !driver.cuDeviceGetPCIBusId(shared.bus_id, sizeof shared.bus_id, device) ||
      !driver.cuMemGetAddressRange(&start, &shared.size, address)) {
    return kNotShared;
  }
  shared.start = reinterpret_cast<Word>(start);
  if (!is_mapped) {
    cuda::IpcHandle handle{};
    if (!driver.cuIpcGetMemHandle(&handle, start)) return kNotShared;
    std::memcpy(shared.handle, handle.bytes, sizeof handle.bytes);
    return shared;
  }
  cuda::Allocation piece = 0;
  int descriptor = kNoDescriptor;
  if (!driver.cuMemRetainAllocationHandle(&piece, address)) return kNotShared;
  const bool is_shared =
      driver.cuMemExportToShareableHandle(&descriptor, piece, cuda::kFileDescriptor, 0);
  driver.cuMemRelease(piece);
  shared.descriptor = descriptor;
  return is_shared ? shared : kNotShared;
}

}  // namespace gdb_torch
