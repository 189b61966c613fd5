// A small extension for the build tests. It is quick to compile, and is loaded through ctypes.
#include <ATen/core/Tensor.h>

extern "C" long count_elements(void* impl) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  const at::Tensor tensor(Pointer::reclaim_copy(static_cast<c10::TensorImpl*>(impl)));
  const long doubled = tensor.numel() * 2;
  return doubled / 2;  // Tests stop on this line.
}
