// Operators that are careless with memory, and right ones that look like them.
#include <ATen/Dispatch.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/from_blob.h>
#include <ATen/ops/ones.h>
#include <c10/core/CPUAllocator.h>
#include <sys/mman.h>
#include <torch/library.h>

#include <algorithm>
#include <cmath>
#include <cstdlib>
#include <thread>
#include <vector>

namespace {

// A copy of a matrix, in which the rows from `first` to `stop` are left unwritten.
at::Tensor rows(const at::Tensor& input, int64_t first, int64_t stop) {
  const at::Tensor x = input.contiguous(), out = at::empty(x.sizes(), x.options());
  const size_t row_bytes = x.nbytes() / x.size(0);
  for (int64_t row = 0; row < x.size(0); ++row) {
    if (row >= first && row < stop) continue;
    const char* from = static_cast<const char*>(x.data_ptr()) + row * row_bytes;
    std::copy_n(from, row_bytes, static_cast<char*>(out.data_ptr()) + row * row_bytes);
  }
  return out;
}

// Its work is right, and it uses only the first element of its scratch space.
at::Tensor with_scratch(const at::Tensor& x, at::Tensor& scratch) {
  scratch.data_ptr<float>()[0] = 1;
  return rows(x, 0, 0);
}

void poke(at::Tensor& x, int64_t index) {
  static_cast<volatile float*>(x.data_ptr<float>())[index] = 7;
}

template <typename Number>
void update_number(Number& number, const std::string& how) {
  const Number old = number, two = 2;
  if (how == "add") number = old + two;
  if (how == "add zero") number = old + Number(how.size() - 8);
  if (how == "multiply") number = old * two;
  if (how == "fmax") number = std::fmax(static_cast<double>(old), 2);
  if (how == "fmin") number = std::fmin(static_cast<double>(old), 2);
  if (how == "raise" && two > old) number = two;  // This and the next store nothing over a NaN.
  if (how == "lower" && two < old) number = two;
}

// Changes one element in a way that depends on what it held.
void update(at::Tensor& x, int64_t index, std::string how) {
  AT_DISPATCH_ALL_TYPES_AND2(at::kHalf, at::kBFloat16, x.scalar_type(), "update", [&] {
    update_number(x.data_ptr<scalar_t>()[index], how);
  });
}

// Adds to the first `count` elements of a tensor like `x`, which it may forget to clear.
at::Tensor tally(const at::Tensor& x, int64_t count, bool clears) {
  at::Tensor out = at::empty(x.sizes(), x.options());
  if (clears) out.zero_();
  for (int64_t index = 0; index < count; ++index) update(out, index, "add");
  return out;
}

at::Tensor peek(const at::Tensor& x, int64_t index) {
  const at::Tensor out = at::empty({1}, x.options());
  out.data_ptr<float>()[0] = x.data_ptr<float>()[index];
  return out;
}

const volatile float* remembered;

void remember(const at::Tensor& x) { remembered = x.data_ptr<float>(); }

double recall() { return *remembered; }

void scribble(const at::Tensor& x) { x.data_ptr<float>()[0] = 12345; }

__attribute__((noinline)) at::Tensor wrap(float* data, int64_t count) {
  std::fill_n(data, count, 1);
  return at::from_blob(data, {count}, at::kFloat);
}

// The result has `count` ones, in memory of that kind. `x` must have as many elements.
at::Tensor borrow(at::Tensor& x, std::string kind, int64_t count) {
  static float table[64];
  float local[64];
  if (kind == "vector") return wrap(std::vector<float>(count).data(), count);
  if (kind == "stack") return wrap(local, count);
  if (kind == "tensor") return wrap(at::ones({count}).data_ptr<float>(), count);
  if (kind == "static") return wrap(table, count);
  if (kind == "input") return wrap(x.data_ptr<float>() + 1, count - 1);
  if (kind == "mapped" || kind == "unmapped") {
    void* page = mmap(nullptr, 4096, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    at::Tensor result = wrap(static_cast<float*>(page), count);
    if (kind == "unmapped") munmap(page, 4096);
    return result;
  }
  float* volatile data = static_cast<float*>(std::malloc(4 * count));
  at::Tensor result = wrap(data, count);
  std::free(data);
  if (kind == "malloc") return result;
  return wrap(static_cast<float*>(std::malloc(4 * count)), count);  // It may be the same memory.
}

}  // namespace

// Takes memory from a GPU's allocator, or else the CPU's, outside any operator. Returns how far it
// is from being aligned as torch promises.
extern "C" int misalignment_of_raw_memory(int size, c10::Allocator* of_gpu) {
  c10::Allocator* allocator = of_gpu ? of_gpu : c10::GetCPUAllocator();
  void* data = allocator->raw_allocate(size);
  allocator->raw_deallocate(data);
  return reinterpret_cast<uintptr_t>(data) % (of_gpu ? 256 : 64);
}

extern "C" void use_another_allocator() {
  c10::SetCPUAllocator(c10::GetDefaultMobileCPUAllocator(), 255);
}

extern "C" void free_in_new_threads() {
  for (int count = 0; count < 20; ++count) {
    std::thread([tensor = at::ones({4})]() mutable { tensor.reset(); }).join();
  }
}

TORCH_LIBRARY(careless, m) {
  m.def("rows(Tensor x, int first, int stop) -> Tensor", rows);
  m.def("with_scratch(Tensor x, Tensor(a!) scratch) -> Tensor", with_scratch);
  m.def("poke(Tensor(a!) x, int index) -> ()", poke);
  m.def("update(Tensor(a!) x, int index, str how) -> ()", update);
  m.def("tally(Tensor x, int count, bool clears) -> Tensor", tally);
  m.def("peek(Tensor x, int index) -> Tensor", peek);
  m.def("remember(Tensor x) -> ()", remember);
  m.def("recall() -> float", recall);
  m.def("scribble(Tensor x) -> ()", scribble);
  m.def("borrow(Tensor(a!) x, str kind, int count) -> Tensor", borrow);
}
