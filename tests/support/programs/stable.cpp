// An operator on the stable ABI. Its debug info has no at::Tensor.
#include <torch/csrc/inductor/aoti_runtime/utils.h>
#include <torch/csrc/stable/library.h>
#include <torch/csrc/stable/tensor.h>

#include <optional>
#include <vector>

using torch::aot_inductor::ConstantHandle;
using torch::aot_inductor::MaybeOwningAtenTensorHandle;
using torch::aot_inductor::RAIIAtenTensorHandle;
using torch::stable::Tensor;

extern "C" void stop_here() {}

void look(const Tensor& input, std::optional<Tensor> given, std::optional<Tensor> absent) {
  AtenTensorHandle handle = input.get(), copy, null = nullptr;
  aoti_torch_new_tensor_handle(handle, &copy);
  RAIIAtenTensorHandle owned(copy), released;
  MaybeOwningAtenTensorHandle borrowed(handle, /*user_managed=*/true);
  ConstantHandle constant(handle);
  std::vector<Tensor> list = {input, *given};
  stop_here();
  Tensor later = input;
}

STABLE_TORCH_LIBRARY(stable, library) {
  library.def("look(Tensor input, Tensor? given, Tensor? absent) -> ()");
}
STABLE_TORCH_LIBRARY_IMPL(stable, CompositeExplicitAutograd, library) {
  library.impl("look", TORCH_BOX(&look));
}
