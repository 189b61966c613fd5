// Places to stop at, built with plain -g. Python calls them through ctypes with TensorImpl
// addresses; with PROBE_MAIN this is a LibTorch program instead.
#include <ATen/core/Tensor.h>
#include <ATen/ops/arange.h>

#include <thread>
#include <vector>

using Alias = const at::Tensor&;
using Handle = at::Tensor;
struct Derived : at::Tensor {
  explicit Derived(const at::Tensor& tensor) : at::Tensor(tensor) {}
};
struct Layer {
  at::Tensor weight;
};

at::Tensor global;

// Tests break here and go up one frame.
extern "C" __attribute__((noinline)) void stop_here() { asm volatile(""); }

at::Tensor borrow(void* impl) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return at::Tensor(Pointer::reclaim_copy(static_cast<c10::TensorImpl*>(impl)));
}

void with_arguments(const at::Tensor& reference, Alias alias, at::Tensor&& rvalue, Handle value,
                    const at::Tensor* pointer, c10::IntArrayRef sizes, c10::DispatchKeySet keys) {
  const at::TensorBase& base = reference;
  const at::Tensor** twice = &pointer;
  c10::TensorImpl* impl = reference.unsafeGetTensorImpl();
  void* untyped = impl;
  c10::optional<at::Tensor> some = reference, none;
  c10::MaybeOwned<at::Tensor> borrowed = c10::MaybeOwned<at::Tensor>::borrowed(reference);
  Derived derived(reference);
  Layer layer{reference};
  at::Tensor undefined, moved = reference;
  at::Tensor taken = std::move(moved);
  const at::Tensor* null = nullptr;
  c10::IntArrayRef nothing;
  const float weights[] = {1, 2};
  c10::ArrayRef<float> floats(weights);
  int number = 7 * value.defined();  // clang describes only what is used.
  for (int round = 0; round < 2; ++round) {
    stop_here();  // The second round finds the first one's addresses still on the stack.
    at::Tensor later = reference;
    const at::Tensor& later_reference = layer.weight;
    stop_here();
  }
}

extern "C" void forms(void** impls, long) {
  const at::Tensor t = borrow(impls[0]);
  global = t;
  with_arguments(t, t, at::Tensor(t), t, &t, t.sizes(), t.key_set());
  global.reset();
}

extern "C" void show(void** impls, long count) {
  std::vector<at::Tensor> held;
  for (long i = 0; i < count; ++i) held.push_back(borrow(impls[i]));
  const at::Tensor* all = held.data();
  const at::Tensor& t = all[0];
  stop_here();
  asm volatile("" : : "r"(&all), "r"(&t) : "memory");  // Keeps them in an optimised build.
}

struct _object {
  long references;
};

extern "C" void python_objects(void** objects, long) {
  _object *tensor = static_cast<_object*>(objects[0]), *other = static_cast<_object*>(objects[1]);
  stop_here();
}

extern "C" void show_in_thread(void** impls, long count) { std::thread(show, impls, count).join(); }

// A thread's start routine.
extern "C" void* show_borrowed(void* impls) {
  // Borrowed without counting: taking a second reference would wait for the GIL.
  const at::Tensor& t = *static_cast<const at::Tensor*>(impls);
  stop_here();
  return nullptr;
}

// Calls methods that live in torch's libraries, where there is no debug info.
extern "C" void methods(void** impls, long) {
  const at::Tensor first = borrow(impls[0]), second = borrow(impls[1]);
  stop_here();
  for (const at::Tensor* each : {&second, &first}) {
    // In the second round the slot for the result still holds the address of a live tensor.
    const at::TensorBase copy = each->variable_data();
    global = at::Tensor(copy);
  }
  first.set_data(second);
  global.reset();
}

extern "C" void pointers(void** addresses, long) {
  const float* means = static_cast<float*>(addresses[0]);
  const float* scales = static_cast<float*>(addresses[1]);
  const int N = 4;
  stop_here();
}

// The arguments of gsplat's projection, under its names.
void projection_launcher(const at::Tensor& means, const at::Tensor& quats, const at::Tensor& scales,
                         const at::Tensor& opacities, const at::Tensor& viewmats,
                         const at::Tensor& Ks, unsigned image_width, unsigned image_height) {
  stop_here();
}

extern "C" void like_gsplat(void** impls, long) {
  projection_launcher(borrow(impls[0]), borrow(impls[1]), borrow(impls[2]), borrow(impls[3]),
                      borrow(impls[4]), borrow(impls[5]), 64, 48);
}

void rasterize_to_pixels_fwd(const at::Tensor& means2d, const at::Tensor& conics,
                             const at::Tensor& colors, const at::Tensor& opacities,
                             unsigned image_width, unsigned image_height, unsigned tile_size,
                             const at::Tensor& tile_offsets, const at::Tensor& flatten_ids) {
  stop_here();
}

extern "C" void like_gsplats_render(void** impls, long) {
  rasterize_to_pixels_fwd(borrow(impls[0]), borrow(impls[1]), borrow(impls[2]), borrow(impls[3]),
                          32, 16, 16, borrow(impls[4]), borrow(impls[5]));
}

// A rasterizer that no profile knows.
void draw(const at::Tensor& splat_xyz, const at::Tensor& tint_rgb, const at::Tensor& sigma,
          const at::Tensor& occ, const at::Tensor& velocity) {
  stop_here();
}

extern "C" void like_a_fork(void** impls, long) {
  draw(borrow(impls[0]), borrow(impls[1]), borrow(impls[2]), borrow(impls[3]), borrow(impls[4]));
}

#ifdef PROBE_MAIN
int main(int count, char** arguments) {
  const at::Tensor t = at::arange(12, at::kFloat).reshape({3, 4}).t();
  if (count == 2 && arguments[1] == std::string("crash")) return t.size(9);
  void* impl = t.unsafeGetTensorImpl();
  show(&impl, 1);
}
#endif
