// The NaN check's functions for Python. records.h describes them.
#include "checks/nan/check.h"
#include "hooks/python_calls.h"

namespace gdb_torch {

inline void note_given_to_numpy(c10::TensorImpl* impl) { nan_check.note_exposed(impl, true); }
inline void note_address_taken(c10::TensorImpl* impl) { nan_check.note_exposed(impl, false); }

const NanAccount* gdb_torch_nan = nullptr;

const Counts* gdb_torch_nan_coverage() { return &nan_coverage; }

void gdb_torch_serve_nan_check(const Courier* courier, PyObject* numpy, PyObject* data_ptr) {
  nan_check.courier = *courier;
  historian.runs.copies_large_inputs = true;
  listen_to_method<note_given_to_numpy>(numpy);
  listen_to_method<note_address_taken>(data_ptr);
}

void gdb_torch_check_nan(Listener on_mistake) {
  nan_check.switch_on(on_mistake);
  runtime.add_check(nan_check);
}

void gdb_torch_stop_checking_nan() { nan_check.switch_off(); }

const NanAccount* gdb_torch_latest_nan() { return nan_check.latest_nan(); }

void gdb_torch_finish_nan_check(void* result) {
  nan_check.finish(static_cast<c10::TensorImpl*>(result));
}

}  // namespace gdb_torch
