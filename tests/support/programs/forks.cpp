// Entry points with the parameters that forks of Inria's rasterizer have. They draw nothing.
#include <ATen/core/Tensor.h>

using Tensor = const at::Tensor&;

static at::Tensor borrow(void* impl) {
  using Pointer = c10::intrusive_ptr<c10::TensorImpl, c10::UndefinedTensorImpl>;
  return at::Tensor(Pointer::reclaim_copy(static_cast<c10::TensorImpl*>(impl)));
}

// No profile lists this parameter.
static void with_a_filter(Tensor means3D, Tensor scales, Tensor rotations, Tensor cov3D_precomp,
                          Tensor viewmatrix, Tensor projmatrix, float tan_fovx, float tan_fovy,
                          float low_pass, int image_height, int image_width) {}

static void with_dc(Tensor means3D, Tensor scales, Tensor rotations, Tensor cov3D_precomp,
                    Tensor viewmatrix, Tensor projmatrix, Tensor dc, Tensor sh, int degree) {}

// As ashawkey's backward pass, which has every name of diff_gauss's signature.
static void with_alphas(Tensor means3D, Tensor scales, Tensor rotations, Tensor cov3D_precomp,
                        Tensor viewmatrix, Tensor projmatrix, Tensor dL_dout_alpha, Tensor alphas) {}

// A kernel, with no entry point among its callers.
static void preprocess(int P, const float* orig_points, const float* scales, const float* cov3D_precomp,
                       const float* viewmatrix, const float* projmatrix, float kernel_size) {}

extern "C" void call_forks(void** impls) {
  at::Tensor t[8];
  for (int n = 0; n < 8; ++n) t[n] = borrow(impls[n]);
  with_a_filter(t[0], t[1], t[2], t[3], t[4], t[5], 0.5f, 0.375f, 0.1f, 240, 320);
  with_dc(t[0], t[1], t[2], t[3], t[4], t[5], t[6], t[7], 1);
  with_alphas(t[0], t[1], t[2], t[3], t[4], t[5], t[3], t[3]);
  auto floats = [&](int n) { return static_cast<const float*>(t[n].data_ptr()); };
  preprocess(t[0].size(0), floats(0), floats(1), nullptr, floats(4), floats(5), 0.1f);
}
