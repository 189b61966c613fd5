// The Python entry point: checks the tensors and hands their pointers to a device's forward pass.
// Torch's headers take most of the build time, so no other file includes them.
#include <ATen/ops/empty.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/utils/pybind.h>

#ifdef WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

#include <atomic>
#include <climits>
#include <tuple>

#include "forward.h"

namespace {

#ifdef WITH_CUDA
constexpr bool kWithCuda = true;
#else
constexpr bool kWithCuda = false;
#endif

// Keeps the number of pixels within an int.
constexpr int kMaxImageSide = 32768;

std::atomic<bool> guard_enabled{true};

bool present(const at::Tensor& tensor) { return tensor.numel() > 0; }

// A checked, contiguous float32 input.
class Input {
 public:
  Input(const char* name, const at::Tensor& tensor, at::IntArrayRef shape, at::Device device) {
    TORCH_CHECK(tensor.device() == device, name, " is on ", tensor.device(), ", but means3D is on ",
                device);
    TORCH_CHECK(tensor.scalar_type() == at::kFloat, name, " must be Float, but is ",
                tensor.scalar_type());
    TORCH_CHECK(tensor.sizes() == shape, name, " must have shape ", shape, ", but has ",
                tensor.sizes());
    tensor_ = tensor.contiguous();
  }

  // An empty tensor, on any device, stands for an absent input.
  static Input optional(const char* name, const at::Tensor& tensor, at::IntArrayRef shape,
                        at::Device device) {
    return present(tensor) ? Input(name, tensor, shape, device) : Input();
  }

  // Null if the input is absent.
  template <typename T>
  const T* as() const {
    return tensor_.defined() ? static_cast<const T*>(tensor_.data_ptr()) : nullptr;
  }

 private:
  Input() = default;

  at::Tensor tensor_;
};

// Torch aligns CPU memory to only 64 bytes, so the buffer is an aligned slice of a slightly larger
// tensor: its fields then have the same offsets at every address.
struct TensorBuffer final : tiny::Buffer {
  explicit TensorBuffer(at::Device device) : device(device) {}

  char* allocate(size_t bytes) override {
    const int64_t alignment = tiny::kBufferAlignment;
    const int64_t size = bytes;
    const at::Tensor block = at::empty({size + alignment}, at::device(device).dtype(at::kByte));
    const int64_t excess = reinterpret_cast<uintptr_t>(block.data_ptr()) % alignment;
    tensor = block.narrow(0, (alignment - excess) % alignment, size);
    return static_cast<char*>(tensor.data_ptr());
  }

  at::Device device;
  at::Tensor tensor;
};

// Returns the number of SH coefficients per Gaussian, or 0 without SH.
int shCoefficients(const at::Tensor& sh, int degree) {
  if (!present(sh)) return 0;
  TORCH_CHECK(degree >= 0 && degree <= 3, "degree must be 0 to 3, but is ", degree);
  TORCH_CHECK(sh.dim() == 3, "sh must have shape [P, M, 3], but has ", sh.sizes());
  const int needed = (degree + 1) * (degree + 1);
  TORCH_CHECK(sh.size(1) >= needed, "sh needs ", needed, " coefficients for degree ", degree,
              ", but has ", sh.size(1));
  return sh.size(1);
}

}  // namespace

// Returns the number of intersections, the image, the radii, and the three buffers of buffers.h.
std::tuple<int, at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor> RasterizeGaussians(
    const at::Tensor& background, const at::Tensor& means3D, const at::Tensor& colors,
    const at::Tensor& opacity, const at::Tensor& scales, const at::Tensor& rotations,
    float scale_modifier, const at::Tensor& cov3D_precomp, const at::Tensor& viewmatrix,
    const at::Tensor& projmatrix, float tan_fovx, float tan_fovy, int image_height, int image_width,
    const at::Tensor& sh, int degree, const at::Tensor& campos, bool prefiltered, bool debug) {
  const at::Device device = means3D.device();
  TORCH_CHECK(device.is_cpu() || (kWithCuda && device.is_cuda()), "means3D is on ", device,
              ", but tiny_rasterizer was built for ", kWithCuda ? "CPU and CUDA" : "CPU", " only");
  TORCH_CHECK(means3D.dim() == 2, "means3D must have shape [P, 3], but has ", means3D.sizes());
  TORCH_CHECK(means3D.size(0) <= INT_MAX, "too many Gaussians: ", means3D.size(0));
  TORCH_CHECK(image_width > 0 && image_width <= kMaxImageSide && image_height > 0 &&
                  image_height <= kMaxImageSide,
              "image_width and image_height must be 1 to ", kMaxImageSide, ", but are ",
              image_width, " and ", image_height);
  TORCH_CHECK(tan_fovx > 0 && tan_fovy > 0, "tan_fovx and tan_fovy must be positive, but are ",
              tan_fovx, " and ", tan_fovy);
  const int P = means3D.size(0);
  const int M = shCoefficients(sh, degree);
  if (P > 0) {
    TORCH_CHECK(present(colors) != present(sh), "give either colors or sh");
    TORCH_CHECK(present(scales) == present(rotations) && present(scales) != present(cov3D_precomp),
                "give either scales and rotations, or cov3D_precomp");
  }

  const c10::DeviceGuard device_guard(device);
  const Input in_means("means3D", means3D, {P, 3}, device);
  const Input in_background("background", background, {3}, device);
  const Input in_view("viewmatrix", viewmatrix, {4, 4}, device);
  const Input in_proj("projmatrix", projmatrix, {4, 4}, device);
  const Input in_campos("campos", campos, {3}, device);
  const Input in_opacity = opacity.dim() == 1 ? Input("opacity", opacity, {P}, device)
                                              : Input("opacity", opacity, {P, 1}, device);
  const Input in_colors = Input::optional("colors", colors, {P, 3}, device);
  const Input in_sh = Input::optional("sh", sh, {P, M, 3}, device);
  const Input in_scales = Input::optional("scales", scales, {P, 3}, device);
  const Input in_rotations = Input::optional("rotations", rotations, {P, 4}, device);
  const Input in_cov3D = Input::optional("cov3D_precomp", cov3D_precomp, {P, 6}, device);

  at::Tensor out_color = at::empty({3, image_height, image_width}, means3D.options());
  at::Tensor radii = at::empty({P}, means3D.options().dtype(at::kInt));
  TensorBuffer geom(device), binning(device), img(device);

  tiny::Forward* forward = tiny::cpu::forward;
  CUstream_st* stream = nullptr;
#ifdef WITH_CUDA
  if (device.is_cuda()) {
    forward = tiny::gpu::forward;
    stream = c10::cuda::getCurrentCUDAStream().stream();
  }
#endif
  using tiny::Quat;
  using tiny::Vec3;
  const int rendered = forward(
      geom, binning, img, P, degree, M, in_background.as<Vec3>(), image_width, image_height,
      in_means.as<Vec3>(), in_sh.as<Vec3>(), in_colors.as<Vec3>(), in_opacity.as<float>(),
      in_scales.as<Vec3>(), scale_modifier, in_rotations.as<Quat>(), in_cov3D.as<float>(),
      in_view.as<float>(), in_proj.as<float>(), in_campos.as<Vec3>(), tan_fovx, tan_fovy,
      prefiltered, guard_enabled, out_color.data_ptr<float>(), radii.data_ptr<int>(), stream,
      debug);
  return std::make_tuple(rendered, out_color, radii, geom.tensor, binning.tensor, img.tensor);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  using pybind11::arg;
  module.def("rasterize_gaussians", &RasterizeGaussians, arg("background"), arg("means3D"),
             arg("colors"), arg("opacity"), arg("scales"), arg("rotations"), arg("scale_modifier"),
             arg("cov3D_precomp"), arg("viewmatrix"), arg("projmatrix"), arg("tan_fovx"),
             arg("tan_fovy"), arg("image_height"), arg("image_width"), arg("sh"), arg("degree"),
             arg("campos"), arg("prefiltered"), arg("debug"));
  module.def("set_guarded", [](bool guarded) { guard_enabled = guarded; }, arg("guarded"));
  module.attr("with_cuda") = pybind11::bool_(kWithCuda);
}
