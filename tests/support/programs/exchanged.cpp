// Tensors of DLPack, of tvm-ffi and of pybind11. Python calls these functions through ctypes.
#include <pybind11/numpy.h>
#include <tvm/ffi/container/tensor.h>
#include <tvm/ffi/optional.h>

extern "C" void stop_here() {}

extern "C" void from_capsules(PyObject* old_capsule, PyObject* new_capsule) {
  auto* managed = static_cast<DLManagedTensor*>(PyCapsule_GetPointer(old_capsule, "dltensor"));
  auto* versioned = static_cast<DLManagedTensorVersioned*>(
      PyCapsule_GetPointer(new_capsule, "dltensor_versioned"));
  DLTensor plain = managed->dl_tensor, *pointer = &plain, *null = nullptr;
  DLManagedTensor borrowed = {plain, nullptr, nullptr};
  tvm::ffi::Tensor object = tvm::ffi::Tensor::FromDLPack(&borrowed);
  tvm::ffi::TensorView view = object;
  tvm::ffi::Optional<tvm::ffi::TensorView> maybe_view = view, no_view;
  tvm::ffi::Optional<tvm::ffi::Tensor> maybe_object = object, no_object;

  float numbers[] = {0, 1, 2, 3, 4, 5, 6, 7, 8};
  int64_t sizes[] = {2, 2};
  DLTensor pairs = {numbers, {kDLCPU, 0}, 2, {kDLFloat, 32, 2}, sizes, nullptr, sizeof(float)};
  DLTensor elsewhere = pairs, junk = pairs;
  elsewhere.device = {kDLVulkan, 1};
  junk.ndim = -7;
  stop_here();
}

extern "C" void from_numpy(PyObject* given) {
  auto array = pybind11::reinterpret_borrow<pybind11::array>(given);
  auto typed = pybind11::reinterpret_borrow<pybind11::array_t<float>>(given);
  stop_here();
}
