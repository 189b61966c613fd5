// Operators that fail in the ways that are hard to trace. Python has them as torch.ops.errors.
#include <ATen/Parallel.h>
#include <ATen/core/Tensor.h>
#include <torch/library.h>

#include <cassert>
#include <stdexcept>
#include <thread>

extern "C" int PyGILState_Ensure() __attribute__((weak));

namespace errors {

void check_rows(const at::Tensor& points, int64_t rows) {
  TORCH_CHECK_INDEX(points.size(0) == rows, "expected ", rows, " rows, got ", points.size(0));
}

void in_thread(const at::Tensor& points) { std::thread(check_rows, points, 7).join(); }

void in_parallel(const at::Tensor& points) {
  at::parallel_for(0, 2, 1, [&](int64_t, int64_t end) {
    if (end == 2) check_rows(points, 8);
  });
}

// The exception passes to another thread, where nothing catches it.
void passed_on(const at::Tensor& points) {
  std::exception_ptr error;
  try {
    check_rows(points, 9);
  } catch (...) {
    error = std::current_exception();
  }
  std::thread([&] { std::rethrow_exception(error); }).join();
}

void mismatch(const at::Tensor& left, const at::Tensor& right) {
  const at::Tensor product = left.mm(right);
}

void mismatch_in_thread(const at::Tensor& points) {
  std::thread(mismatch, points, points.repeat({2, 2})).join();
}

struct Tagged {
  virtual ~Tagged() = default;
  long tag = 1;
};
struct Overflow : Tagged, std::overflow_error {
  using std::overflow_error::overflow_error;
};

void standard(std::string message) { throw Overflow(message); }

void asserts(const at::Tensor& points) { assert(points.dim() == 5); }

void crash(const at::Tensor& points, int64_t address) {
  *reinterpret_cast<volatile float*>(address) = 1;
}

// Called with the GIL held, it waits for a thread that needs the GIL.
extern "C" void deadlock() { std::thread(PyGILState_Ensure).join(); }

TORCH_LIBRARY(errors, library) {
  library.def("check_rows", check_rows);
  library.def("in_thread", in_thread);
  library.def("in_parallel", in_parallel);
  library.def("passed_on", passed_on);
  library.def("mismatch", mismatch);
  library.def("mismatch_in_thread", mismatch_in_thread);
  library.def("standard", standard);
  library.def("asserts", asserts);
  library.def("crash", crash);
}

}  // namespace errors
