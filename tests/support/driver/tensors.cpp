// Lets a torch that has no CUDA say that a tensor is on a GPU. No operator may then be given it.
#include <c10/core/TensorImpl.h>

extern "C" void move_to_gpu(c10::TensorImpl* tensor, void* memory) {
  c10::DataPtr data(memory, c10::Device(c10::kCUDA, 0));
  const size_t size = tensor->storage().nbytes();
  tensor->set_storage_keep_dtype(
      {c10::Storage::use_byte_size_t(), size, std::move(data), tensor->storage().allocator(), true});
}
