// A LibTorch program with one value of each type that has a printer.
#include <ATen/core/IListRef.h>
#include <ATen/core/Tensor.h>
#include <ATen/core/ivalue.h>
#include <ATen/ops/arange.h>
#include <ATen/ops/empty.h>

struct float3 {
  float x, y, z;
};
struct vec4 {  // As glm lays it out.
  union { float x, r; };
  union { float y, g; };
  union { float z, b; };
  union { float w, a; };
};
namespace limits {
int rows = 2;
}

extern "C" __attribute__((noinline)) void stop_here() { asm volatile(""); }

// A name that libtorch also has, such as "step", makes a breakpoint here read all its symbols.
void in_round(const at::Tensor& x, const float* data, int round) { stop_here(); }

int main() {
  const at::Tensor t = at::arange(24, at::kFloat).reshape({2, 3, 4});
  const at::Tensor other = at::arange(3), view = t.transpose(0, 2);
  const at::Tensor huge = at::empty({16384, 16384});
  const int P = limits::rows * 4;
  const float* ptr = static_cast<const float*>(t.data_ptr());
  const void* raw = ptr;
  const float3* points = reinterpret_cast<const float3*>(ptr);
  const vec4* quats = reinterpret_cast<const vec4*>(ptr);
  const float3 point = points[1];
  const vec4 quat = quats[1];
  const short grid[2][3] = {{1, 2, 3}, {4, 5, 6}};
  const std::vector<double> doubles{0.5, 1.5};

  const c10::IntArrayRef sizes = t.sizes();
  const c10::SymIntArrayRef sym_sizes = t.sym_sizes();
  const c10::OptionalArrayRef<int64_t> maybe_sizes = sizes;
  const c10::SymInt sym(-7);
  const c10::Scalar real = 0.1, whole = -3, truth = true, complex = c10::complex<double>(1, -2);
  const c10::ScalarType type = at::kBFloat16;
  const c10::optional<c10::ScalarType> maybe_type = at::kLong, no_type;
  const c10::Device device("cuda:1"), host("cpu");
  const c10::TensorOptions options = at::dtype(at::kHalf).device(device).requires_grad(true);
  const c10::DispatchKeySet keys({c10::DispatchKey::CPU, c10::DispatchKey::Conjugate});
  const c10::Storage storage = other.storage();
  const c10::SmallVector<int64_t, 2> small{4, 5, 6};
  const c10::List<int64_t> list({7, 8});
  const std::vector<at::Tensor> tensors{other, t};
  const at::TensorList tensor_list = tensors;
  const at::ITensorListRef any_list = tensor_list;
  const c10::List<c10::optional<at::Tensor>> indices({other, c10::nullopt});
  const c10::IValue none, number(2.5), text("a\"b"), boxed(other), boxed_list(list), on(device);
  const c10::IValue pair(std::make_tuple(1, true)), five(std::make_tuple(1, 2, 3, 4, 5));
  const auto accessor = view.accessor<float, 3>();
  const auto packed = t.packed_accessor32<float, 3>();
  const c10::Half half = 0.1f;
  const c10::BFloat16 brain = -3.5f;
#if __has_include(<c10/util/Float8_e5m2.h>)
  const c10::Float8_e5m2 eighth = 1.25f;
#endif
  const c10::complex<float> z(0.5f, 2);
  try {
    other.size(4);
  } catch (const c10::Error& error) {
    stop_here();
  }
  for (int round = 0; round < 4; ++round) {
    const at::Tensor x = t.slice(2, round).div(round - 2).contiguous();
    in_round(x, static_cast<const float*>(x.data_ptr()), round);
  }
}
