// The gdb-torch helper. Linking gdb_torch.cpp is all that a debugger needs; include this header
// only to call the helper from your own code.
//
// No function here throws, changes or moves from its tensor, or waits for the GIL. A returned
// text belongs to the calling thread and lasts until that thread's next call.
#pragma once

#include <ATen/core/Tensor.h>

#if defined(__has_attribute) && __has_attribute(retain)
#define GDB_TORCH_RETAIN retain,
#else
#define GDB_TORCH_RETAIN
#endif
// Nothing calls these, so the compiler and the linker must be told to keep them. They are weak so
// that one library may link the helper twice.
#define GDB_TORCH_API __attribute__((GDB_TORCH_RETAIN used, weak, visibility("default")))

extern "C" {
// The text of the at::Tensor or at::TensorBase at this address.
GDB_TORCH_API const char* gdb_torch_tensor_repr(const void* tensor) noexcept;
// The text of the tensor whose c10::TensorImpl is at this address.
GDB_TORCH_API const char* gdb_torch_impl_repr(const void* impl) noexcept;
// JSON that takes a sparse, quantized, nested or mkldnn tensor apart into dense tensors, by the
// addresses of their TensorImpls. They live until the thread's next call; pass null to free them.
GDB_TORCH_API const char* gdb_torch_impl_parts(const void* impl) noexcept;
}

namespace gdb_torch {

GDB_TORCH_API const char* tensor_repr(const at::Tensor& tensor) noexcept;
GDB_TORCH_API const char* tensor_repr(const at::Tensor* tensor) noexcept;
GDB_TORCH_API const char* tensor_repr(const at::TensorBase& tensor) noexcept;
GDB_TORCH_API const char* tensor_repr(const at::TensorBase* tensor) noexcept;
GDB_TORCH_API const char* tensor_repr(const c10::optional<at::Tensor>& tensor) noexcept;
GDB_TORCH_API const char* tensor_repr(const c10::TensorImpl* impl) noexcept;

}  // namespace gdb_torch
