// The functions of gdb_torch.h. Part of gdb_torch.cpp.
#pragma once

#include <ATen/Parallel.h>
#include <ATen/core/Formatting.h>
#include <ATen/core/LegacyTypeDispatch.h>
#include <ATen/core/grad_mode.h>
#include <ATen/ops/view_as_real.h>

#include <sstream>
#include <vector>

#include "gdb_torch.h"

extern "C" __attribute__((weak)) void omp_set_num_threads(int);

namespace gdb_torch {
namespace {

constexpr int64_t kMostElements = 1000;

thread_local std::string text;
thread_local std::vector<at::Tensor> held;

// Keeps an operation away from Python, autograd and other threads, which may all be stopped.
class Isolation {
 public:
  Isolation() {
    if (omp_set_num_threads) omp_set_num_threads(1);
  }
  ~Isolation() {
    if (omp_set_num_threads) omp_set_num_threads(threads_);
  }

 private:
  const int threads_ = at::get_num_threads();
  at::NoGradGuard no_grad_;
  at::AutoDispatchBelowADInplaceOrView below_autograd_;
  c10::impl::ExcludeDispatchKeyGuard no_python_{
      c10::python_ks | c10::DispatchKeySet(c10::DispatchKey::PythonDispatcher)};
};

// A new TensorImpl over the same data. Taking a second reference to the original can take the GIL.
at::Tensor detached(const c10::TensorImpl* impl) {
  TORCH_CHECK(!impl->key_set().has(c10::DispatchKey::Python), "a subclass needs Python to print");
  return at::Tensor(impl->shallow_copy_and_detach(c10::VariableVersion(0), false));
}

// Runs `write` and returns what it wrote, or else `prefix` and the reason why it failed.
template <typename Write>
const char* guarded(const char* prefix, Write write) noexcept {
  try {
    try {
      const Isolation isolation;
      std::ostringstream out;
      out.imbue(std::locale::classic());
      write(out);
      text = out.str();
    } catch (const c10::Error& error) {
      text = prefix + error.msg().substr(0, error.msg().find('\n'));
    } catch (const std::exception& error) {
      text = prefix + std::string(error.what());
    }
    return text.c_str();
  } catch (...) {
    return prefix;
  }
}

void write_values(std::ostream& out, const at::Tensor& tensor) {
  if (tensor.is_nested()) {
    for (const at::Tensor& part : tensor.unbind()) write_values(out << '\n', part);
  } else if (tensor.is_meta()) {
    out << "[ " << tensor.toString() << tensor.sizes() << " ]";
  } else if (tensor.layout() != at::kStrided) {
    out << "[ " << tensor.layout() << ' ' << tensor.sizes() << " ] with the values\n";
    write_values(out, tensor.is_mkldnn()   ? tensor.to_dense()
                      : tensor.is_sparse() ? tensor._values()
                                           : tensor.values());
  } else if (tensor.numel() > kMostElements) {
    at::Tensor corner = tensor;
    for (int64_t dim = 0; dim < corner.dim() && corner.numel() > kMostElements; ++dim) {
      corner = corner.narrow(dim, 0, std::min<int64_t>(corner.size(dim), corner.dim() > 3 ? 2 : 6));
    }
    out << "the first corner of a tensor of sizes " << tensor.sizes() << ":\n" << corner;
  } else if (tensor.is_complex()) {
    out << "real and imaginary parts:\n" << at::view_as_real(tensor.resolve_conj());
  } else {
    out << tensor;
  }
}

void write_part(std::ostream& out, const char* name, at::Tensor part) {
  held.push_back(std::move(part));
  out << ",\"" << name << "\":" << reinterpret_cast<uintptr_t>(held.back().unsafeGetTensorImpl());
}

void write_quantized(std::ostream& out, const at::Tensor& tensor) {
  out << "quantized\",\"scheme\":\"" << c10::toString(tensor.qscheme()) << '"';
  write_part(out, "values", tensor.dequantize());
  if (tensor.qscheme() == at::kPerTensorAffine) {
    out.precision(17);
    out << ",\"scale\":" << tensor.q_scale() << ",\"zero_point\":" << tensor.q_zero_point();
  } else {
    write_part(out, "scales", tensor.q_per_channel_scales());
    write_part(out, "zero_points", tensor.q_per_channel_zero_points());
    out << ",\"axis\":" << tensor.q_per_channel_axis();
  }
}

void write_parts(std::ostream& out, const at::Tensor& tensor) {
  const at::Layout layout = tensor.is_nested() ? at::kStrided : tensor.layout();
  const bool by_rows = layout == at::kSparseCsr || layout == at::kSparseBsr;
  out << "{\"form\":\"";
  if (tensor.is_nested()) {
    out << "nested\"";
    for (const at::Tensor& part : tensor.unbind()) {
      write_part(out, std::to_string(held.size()).c_str(), part);
    }
  } else if (tensor.is_quantized()) {
    write_quantized(out, tensor);
  } else if (tensor.is_mkldnn()) {
    write_part(out << "_mkldnn\"", "values", tensor.to_dense());
  } else if (tensor.is_sparse()) {
    write_part(out << "sparse_coo\",\"nnz\":" << tensor._nnz(), "indices", tensor._indices());
    write_part(out, "values", tensor._values());
  } else {
    const bool blocks = layout == at::kSparseBsr || layout == at::kSparseBsc;
    out << "sparse_" << (blocks ? 'b' : 'c') << (by_rows ? "sr" : "sc") << "\",\"nnz\":"
        << tensor._nnz();
    if (by_rows) {
      write_part(out, "crow_indices", tensor.crow_indices());
      write_part(out, "col_indices", tensor.col_indices());
    } else {
      write_part(out, "ccol_indices", tensor.ccol_indices());
      write_part(out, "row_indices", tensor.row_indices());
    }
    write_part(out, "values", tensor.values());
  }
  out << '}';
}

}  // namespace

const char* tensor_repr(const at::Tensor& tensor) noexcept { return gdb_torch_tensor_repr(&tensor); }
const char* tensor_repr(const at::Tensor* tensor) noexcept { return gdb_torch_tensor_repr(tensor); }
const char* tensor_repr(const at::TensorBase& tensor) noexcept { return tensor_repr(&tensor); }
const char* tensor_repr(const c10::TensorImpl* impl) noexcept { return gdb_torch_impl_repr(impl); }

const char* tensor_repr(const at::TensorBase* tensor) noexcept {
  return gdb_torch_tensor_repr(tensor);
}

const char* tensor_repr(const c10::optional<at::Tensor>& tensor) noexcept {
  return tensor ? tensor_repr(*tensor) : "nullopt";
}

}  // namespace gdb_torch

const char* gdb_torch_tensor_repr(const void* tensor) noexcept {
  const auto* handle = static_cast<const at::TensorBase*>(tensor);
  return gdb_torch_impl_repr(handle ? handle->unsafeGetTensorImpl() : nullptr);
}

const char* gdb_torch_impl_repr(const void* address) noexcept {
  const auto* impl = static_cast<const c10::TensorImpl*>(address);
  if (!impl) return "null pointer";
  if (impl == c10::UndefinedTensorImpl::singleton()) return "undefined tensor";
  return gdb_torch::guarded("unavailable: ", [&](std::ostream& out) {
    gdb_torch::write_values(out, gdb_torch::detached(impl));
  });
}

const char* gdb_torch_impl_parts(const void* address) noexcept {
  return gdb_torch::guarded("unavailable: ", [&](std::ostream& out) {
    gdb_torch::held.clear();
    const auto* impl = static_cast<const c10::TensorImpl*>(address);
    if (impl) gdb_torch::write_parts(out, gdb_torch::detached(impl));
  });
}
