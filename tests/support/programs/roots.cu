// A pybind11 function whose kernel makes NaN from a negative number.
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty_like.h>
#include <torch/csrc/utils/pybind.h>

__global__ void root_kernel(const float* x, float* out, int count, float shift) {
  const int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < count) out[i] = sqrtf(x[i] + shift);
}

at::Tensor root(const at::Tensor& x, double shift) {
  at::Tensor out = at::empty_like(x);
  const int count = x.numel();
  root_kernel<<<(count + 255) / 256, 256>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), count, shift);
  return out;
}

PYBIND11_MODULE(roots, module) {
  module.def("root", root, pybind11::arg("x"), pybind11::arg("shift"));
}
