// Operators whose results depend on more than their inputs' values, and right ones like them.
#include <ATen/core/Tensor.h>
#include <ATen/TensorOperators.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/rand_like.h>
#include <ATen/ops/zeros.h>
#include <torch/library.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <random>
#include <vector>

extern "C" int helpers_next_number();

namespace {

float* floats(const at::Tensor& x) { return x.data_ptr<float>(); }

// Twice its input, with the mistake that `how` names, if any.
at::Tensor twice(const at::Tensor& given, int64_t how) {
  enum { kRight, kStrides, kAdds, kTail, kOverrun, kRefuses, kRace, kAtomic, kSmallStrides, kDivides };
  TORCH_CHECK(how != kRefuses || given.is_contiguous(), "x must be contiguous");
  const at::Tensor x = how == kStrides || how == kSmallStrides ? given : given.contiguous();
  const at::Tensor out = at::empty(x.sizes(), x.options());
  int64_t count = x.numel();
  if (how == kTail) count = count / 4 * 4;
  if (how == kOverrun) count = (count + 3) / 4 * 4;
  const volatile int64_t width = how == kDivides ? count / x.size(0) : x.size(-1);
  for (int64_t at = 0; at < count; ++at) {
    int64_t from = at;
    if (how == kSmallStrides) from = int(at / width * x.stride(0)) + at % width * x.stride(1);
    floats(out)[at] = 2 * floats(x)[from] + (how == kAdds ? floats(out)[at] : 0);
  }
  const unsigned chance = std::random_device()();
  if (how == kRace) floats(out)[0] = chance % 1000;
  if (how == kAtomic && count) floats(out)[0] *= 1 + chance % 8 * 1.2e-7F;
  return out;
}

// Its input, with the side effect that `how` names.
at::Tensor with_effect(const at::Tensor& x, int64_t how) {
  if (how == 0) {
    static int calls = 0;
    return x + ++calls;
  }
  if (how == 1) {
    static std::mt19937 generator;
    return x + static_cast<int>(generator() % 100);
  }
  if (how == 2) {
    static std::vector<float> seen;
    seen.push_back(1);
    return x + static_cast<int>(seen.size());
  }
  if (how == 3) std::printf("called\n"), std::fflush(stdout);
  if (how == 4) return x + std::rand() % 100;
  return how == 5 ? at::rand_like(x) : x.clone();
}

// Its input plus a count that no variable of this library holds itself.
at::Tensor with_far_state(const at::Tensor& x, int64_t how) {
  static const auto number = std::make_unique<int>();
  static const auto rows = std::make_unique<std::vector<int>>(4);
  static const at::Tensor counts = at::zeros({4});
  if (how == 0) return x + ++*number;
  if (how == 1) return x + ++(*rows)[2];
  if (how == 4) {
    static std::map<int, at::Tensor> tree;
    for (int key = 0; key < 200; ++key) tree.try_emplace(key, at::zeros({1}));
    return x + ++*floats(tree[77]);
  }
  if (how == 5) {
    static thread_local int own = 0;
    return x + ++own;
  }
  return x + (how == 2 ? ++floats(counts)[3] : helpers_next_number());
}

// Twice its input, which it takes for dense. `how` says in which layout.
at::Tensor in_one_layout(const at::Tensor& x, int64_t how) {
  const at::Tensor out = how == 0
      ? at::empty(x.sizes(), x.options().memory_format(at::MemoryFormat::ChannelsLast))
      : at::empty(x.sizes(), x.options());
  for (int64_t at = 0; at < x.numel(); ++at) {
    const int64_t by_columns = at % x.size(1) * x.size(0) + at / x.size(1);
    floats(out)[at] = 2 * floats(x)[how == 0 ? at : by_columns];
  }
  return out;
}

// The sum of each channel. `how` is 0 if it takes its input for channels_last, and not contiguous.
at::Tensor pool(const at::Tensor& x, int64_t how) {
  const int64_t channels = x.size(1), pixels = x.size(2) * x.size(3);
  const at::Tensor out = at::zeros({x.size(0), channels});
  for (int64_t at = 0; at < x.numel(); ++at) {
    const int64_t channel = (how == 0 ? at : at / pixels) % channels;
    floats(out)[at / pixels / channels * channels + channel] += floats(x)[at];
  }
  return out;
}

// A null pointer says that there is no offset. The factor lies before the view, in its storage.
at::Tensor by_pointers(const at::Tensor& x, const at::Tensor& offset) {
  const float* given = floats(offset);
  if (given || floats(x)[-1] != 2) std::abort();
  return x * floats(x)[-1];
}

// These get at a counter by its address, which is a number or lies in a row of bytes.
at::Tensor by_address(const at::Tensor& x, int64_t address) {
  return x + ++*reinterpret_cast<float*>(address);
}

at::Tensor by_table(const at::Tensor& x, const at::Tensor& table) {
  return by_address(x, static_cast<const int64_t*>(table.data_ptr())[1]);
}

at::Tensor needs_zeros(const at::Tensor& x) {
  if (floats(at::empty({1}))[0] == 3) std::abort();
  return x.clone();
}

at::Tensor& bound() {
  static at::Tensor tensor;
  return tensor;
}

}  // namespace

TORCH_LIBRARY(fickle, m) {
  m.def("bind(Tensor x) -> Tensor", [](const at::Tensor& x) { return (bound() = x).clone(); });
  m.def("bump() -> ()", [] { floats(bound())[0] += 1; });
  m.def("twice(Tensor x, int how) -> Tensor", twice);
  m.def("with_table(Tensor x) -> Tensor", [](const at::Tensor& x) {
    static const std::vector<int> table(256, 1);
    return twice(x, table[0]);
  });
  m.def("by_pointers(Tensor x, Tensor offset) -> Tensor", by_pointers);
  m.def("needs_zeros(Tensor x) -> Tensor", needs_zeros);
  m.def("by_address(Tensor x, int address) -> Tensor", by_address);
  m.def("by_table(Tensor x, Tensor table) -> Tensor", by_table);
  m.def("noise(Tensor x) -> Tensor", [](const at::Tensor& x) {
    return x + static_cast<int64_t>(std::random_device()());
  });
  m.def("large(Tensor x) -> Tensor", [](const at::Tensor& x) {
    static const at::Tensor counts = at::empty({130 << 20});  // Only one page of it is ever written.
    static float& count = floats(counts)[400000] = 0;
    return x + ++count;
  });
  m.def("pool(Tensor x, int how) -> Tensor", pool);
  m.def("in_one_layout(Tensor x, int how) -> Tensor", in_one_layout);
  for (const char* name : {"pointer", "vector", "tensor", "helper", "tree", "local"}) {
    m.def((std::string(name) + "(Tensor x, int how) -> Tensor").c_str(), with_far_state);
  }
  for (const char* name : {"count", "draw", "keep", "print", "rand", "torchs_rand"}) {
    m.def((std::string(name) + "(Tensor x, int how) -> Tensor").c_str(), with_effect);
  }
}
