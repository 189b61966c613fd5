// The NaN check's functions for Python. records.h describes them.
#include "checks/nan/check.h"

namespace gdb_torch {

const NanAccount* gdb_torch_nan = nullptr;

const Counts* gdb_torch_nan_coverage() { return &nan_coverage; }

void gdb_torch_serve_nan_check(const Courier* courier) {
  nan_check.courier = *courier;
  historian.runs.copies_large_inputs = true;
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
