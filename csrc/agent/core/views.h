// The tensors of a call as a check sees them. They are plain copies, so they keep nothing alive.
#pragma once

#include <ATen/core/TensorBase.h>
#include <c10/core/ScalarTypeToTypeMeta.h>
#include <c10/core/TensorImpl.h>

#include <optional>

#include "abi/checks.h"
#include "core/log.h"
#include "device/devices.h"

namespace gdb_torch {

// A tensor that a call takes or gives.
struct Operand {
  View view;
  Device* device;
  void* storage;  // Where its storage's bytes begin.
  bool requires_grad;
  int argument;  // Its position among the arguments, or -1 for a result.
  c10::StorageImpl* owner;
  size_t storage_bytes;
  bool is_weight;  // Whether it is a leaf that requires a gradient.
  bool is_number;  // Whether torch has made it only to pass a Python number.
  bool is_lazy;    // Whether its values are the conjugates or the negatives of those in memory.
  bool is_item;    // Whether it is in a list. Then `item` is its position there.
  int item;

  bool is_whole() const { return view.bytes().size == storage_bytes && view.has_no_gaps(); }

  // Whether its storage has the memory that it had, which a call may resize. It must still exist.
  bool is_unmoved() const { return data_of(owner, 0) == storage; }
};

// While it exists, no other storage gets the same address. It does not keep the elements.
using WeakStorage = c10::weak_intrusive_ptr<c10::StorageImpl>;

inline WeakStorage weak_reference_to(c10::StorageImpl* storage) {
  return WeakStorage::reclaim(c10::raw::intrusive_ptr::make_weak(storage));
}

inline bool is_weight(c10::TensorImpl* impl) {
  // A tensor is only a pointer to its impl. Making a real one can need the GIL.
  return impl->requires_grad() && reinterpret_cast<const at::TensorBase&>(impl).is_leaf();
}

// Returns false for a tensor that is empty, is not plain and dense, or overruns its storage.
inline bool describe(c10::TensorImpl* impl, int argument, Operand& operand) {
  if (!is_plain(impl) || !impl->numel()) return false;
  const c10::Device device = impl->device();
  if (!device.is_cpu() && !device.is_cuda()) return false;
  if (device.is_cuda() && !devices.require(cuda_streams().is_found, kNoDriver)) return false;
  c10::StorageImpl* storage = impl->unsafe_storage().unsafeGetStorageImpl();
  char* data = static_cast<char*>(data_of(storage, 0));
  View& view = operand.view;
  view.dtype = static_cast<Word>(c10::typeMetaToScalarType(impl->dtype()));
  view.width = impl->dtype().itemsize();
  view.dims = impl->dim();
  const int64_t *sizes = impl->sizes().data(), *strides = impl->strides().data();
  for (size_t dim = 0; dim < view.dims; ++dim) {
    view.sizes[dim] = sizes[dim];
    view.strides[dim] = strides[dim];
  }
  operand.storage_bytes = storage->nbytes();
  if (!data || (impl->storage_offset() + view.extent()) * view.width > operand.storage_bytes) {
    return false;
  }
  view.start = data + impl->storage_offset() * view.width;
  operand.device = device.is_cpu() ? &devices.host : &devices.gpu(device.index());
  operand.storage = data;
  operand.owner = storage;
  operand.argument = argument;
  operand.requires_grad = impl->requires_grad();
  operand.is_weight = operand.requires_grad && is_weight(impl);
  operand.is_number = impl->is_wrapped_number();
  operand.is_lazy = impl->is_conj() || impl->is_neg();
  return true;
}

inline std::optional<Operand> operand_of(c10::TensorImpl* impl, int argument) {
  Operand operand{};
  return describe(impl, argument, operand) ? std::optional(operand) : std::nullopt;
}

// The bits of infinity in a floating-point type, or 0 for any other type.
inline Word infinity_of(c10::ScalarType type) {
  if (type == c10::ScalarType::Half) return 0x7c00;
  if (type == c10::ScalarType::BFloat16) return 0x7f80;
  if (type == c10::ScalarType::Float) return 0x7f800000;
  return type == c10::ScalarType::Double ? Word{0x7ff} << 52 : 0;
}

inline bool is_float(const View& view) { return infinity_of(view.type()); }

inline Word all_but_sign(const View& view) { return ~Word{0} >> (65 - 8 * view.width); }

inline Test is_not_finite(const View& view) {
  return {
      all_but_sign(view), infinity_of(view.type()), all_but_sign(view) - infinity_of(view.type())};
}

inline Test is_nan(const View& view) {
  const Test either = is_not_finite(view);
  return {either.mask, either.low + 1, either.range - 1};
}

// A search of the view's elements, which have at most 8 bytes.
inline Search search_of(const View& view, Test test) {
  Search search{view.start, view.extent(), view.width, test};
  if (view.has_no_gaps()) return search;
  for (size_t dim = 0; dim < view.dims; ++dim) {
    search.axes.push_back({Word(view.sizes[dim]), Word(view.strides[dim])});
  }
  return search;
}

}  // namespace gdb_torch
