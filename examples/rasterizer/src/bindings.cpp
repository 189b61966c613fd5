// The Python entry points: each checks its tensors and hands their pointers to a device's pass.
// Torch's headers take most of the build time, so no other file includes them.
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <c10/core/DeviceGuard.h>
#include <torch/csrc/utils/pybind.h>

#ifdef WITH_CUDA
#include <c10/cuda/CUDAStream.h>
#endif

#include <atomic>
#include <climits>
#include <cstring>
#include <tuple>

#include "backward.h"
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

void checkDeviceAndType(const char* name, const at::Tensor& tensor, at::Device device,
                        at::ScalarType type) {
  TORCH_CHECK(tensor.device() == device, name, " is on ", tensor.device(), ", but means3D is on ",
              device);
  TORCH_CHECK(tensor.scalar_type() == type, name, " must be ", type, ", but is ",
              tensor.scalar_type());
}

template <typename T>
T* output(const at::Tensor& tensor) {
  return static_cast<T*>(tensor.data_ptr());
}

// A checked, contiguous float32 input.
class Input {
 public:
  Input(const char* name, const at::Tensor& tensor, at::IntArrayRef shape, at::Device device) {
    checkDeviceAndType(name, tensor, device, at::kFloat);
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

void checkMeans(const at::Tensor& means3D) {
  const at::Device device = means3D.device();
  TORCH_CHECK(device.is_cpu() || (kWithCuda && device.is_cuda()), "means3D is on ", device,
              ", but tiny_rasterizer was built for ", kWithCuda ? "CPU and CUDA" : "CPU", " only");
  TORCH_CHECK(means3D.dim() == 2, "means3D must have shape [P, 3], but has ", means3D.sizes());
  TORCH_CHECK(means3D.size(0) <= INT_MAX, "too many Gaussians: ", means3D.size(0));
}

void checkFieldOfView(float tan_fovx, float tan_fovy) {
  TORCH_CHECK(tan_fovx > 0 && tan_fovy > 0, "tan_fovx and tan_fovy must be positive, but are ",
              tan_fovx, " and ", tan_fovy);
}

void checkAlternatives(const at::Tensor& colors, const at::Tensor& sh, const at::Tensor& scales,
                       const at::Tensor& rotations, const at::Tensor& cov3D_precomp) {
  TORCH_CHECK(present(colors) != present(sh), "give either colors or sh");
  TORCH_CHECK(present(scales) == present(rotations) && present(scales) != present(cov3D_precomp),
              "give either scales and rotations, or cov3D_precomp");
}

// Checks one of the forward pass's byte buffers, apart from its size, and returns its memory.
char* bufferMemory(const char* name, const at::Tensor& buffer, at::Device device) {
  checkDeviceAndType(name, buffer, device, at::kByte);
  TORCH_CHECK(buffer.dim() == 1 && buffer.is_contiguous(), name,
              " must be one-dimensional and contiguous, but has shape ", buffer.sizes(),
              " and strides ", buffer.strides());
  // Fields lie at offsets from the start, so a copy needs only the alignment of their types.
  TORCH_CHECK(reinterpret_cast<uintptr_t>(buffer.data_ptr()) % alignof(uint64_t) == 0, name,
              " must be aligned to ", alignof(uint64_t), " bytes");
  return static_cast<char*>(buffer.data_ptr());
}

// Two of the buffers also hold scratch memory, whose size depends on the device that filled them.
void checkBufferSizes(size_t geom_bytes, size_t binning_bytes, size_t img_bytes, int P, int R,
                      int width, int height) {
  const size_t geom_needed = tiny::stateBytes<tiny::GeometryState>(P, 0);
  TORCH_CHECK(geom_bytes >= geom_needed && (geom_bytes - geom_needed) % tiny::kBufferAlignment == 0,
              "geomBuffer must have ", geom_needed, " bytes for ", P, " Gaussians, plus scratch ",
              "in multiples of ", tiny::kBufferAlignment, ", but has ", geom_bytes);
  const size_t binning_needed = tiny::stateBytes<tiny::BinningState>(R, 0);
  TORCH_CHECK(binning_bytes >= binning_needed, "binningBuffer must have at least ", binning_needed,
              " bytes for R = ", R, ", but has ", binning_bytes);
  const size_t img_needed = tiny::stateBytes<tiny::ImageState>(width * height);
  TORCH_CHECK(img_bytes == img_needed, "imageBuffer must have ", img_needed, " bytes for the ",
              width, " x ", height, " pixels of dL_dout_color, but has ", img_bytes);
}

// Compares R with the last of point_offsets. On CUDA, this waits for the device.
void checkIntersections(const at::Tensor& geomBuffer, int P, int R) {
  uint32_t recorded = 0;
  if (P > 0) {
    const int64_t start = geomBuffer.numel() - tiny::kBufferAlignment - sizeof recorded;
    const at::Tensor last = geomBuffer.narrow(0, start, sizeof recorded).cpu();
    std::memcpy(&recorded, last.data_ptr(), sizeof recorded);
  }
  TORCH_CHECK(recorded == static_cast<uint32_t>(R), "R is ", R, ", but geomBuffer records ",
              recorded, " intersections");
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
  checkMeans(means3D);
  TORCH_CHECK(image_width > 0 && image_width <= kMaxImageSide && image_height > 0 &&
                  image_height <= kMaxImageSide,
              "image_width and image_height must be 1 to ", kMaxImageSide, ", but are ",
              image_width, " and ", image_height);
  checkFieldOfView(tan_fovx, tan_fovy);
  const int P = means3D.size(0);
  const int M = shCoefficients(sh, degree);
  if (P > 0) checkAlternatives(colors, sh, scales, rotations, cov3D_precomp);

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

// Takes a forward call's inputs and results, and the gradient of a loss L with respect to its
// image. Returns L's gradients, which backward.h describes.
std::tuple<at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor, at::Tensor,
           at::Tensor>
RasterizeGaussiansBackward(
    const at::Tensor& background, const at::Tensor& means3D, const at::Tensor& radii,
    const at::Tensor& colors, const at::Tensor& scales, const at::Tensor& rotations,
    float scale_modifier, const at::Tensor& cov3D_precomp, const at::Tensor& viewmatrix,
    const at::Tensor& projmatrix, float tan_fovx, float tan_fovy, const at::Tensor& dL_dout_color,
    const at::Tensor& sh, int degree, const at::Tensor& campos, const at::Tensor& geomBuffer, int R,
    const at::Tensor& binningBuffer, const at::Tensor& imageBuffer, bool debug) {
  const at::Device device = means3D.device();
  checkMeans(means3D);
  TORCH_CHECK(dL_dout_color.dim() == 3 && present(dL_dout_color) &&
                  dL_dout_color.size(1) <= kMaxImageSide && dL_dout_color.size(2) <= kMaxImageSide,
              "dL_dout_color must have shape [3, H, W] with H and W from 1 to ", kMaxImageSide,
              ", but has ", dL_dout_color.sizes());
  checkFieldOfView(tan_fovx, tan_fovy);
  TORCH_CHECK(R >= 0, "R must not be negative, but is ", R);
  const int P = means3D.size(0);
  const int M = shCoefficients(sh, degree);
  const int H = dL_dout_color.size(1);
  const int W = dL_dout_color.size(2);
  if (P > 0) checkAlternatives(colors, sh, scales, rotations, cov3D_precomp);

  const c10::DeviceGuard device_guard(device);
  const Input in_means("means3D", means3D, {P, 3}, device);
  const Input in_background("background", background, {3}, device);
  const Input in_view("viewmatrix", viewmatrix, {4, 4}, device);
  const Input in_proj("projmatrix", projmatrix, {4, 4}, device);
  const Input in_campos("campos", campos, {3}, device);
  const Input in_dL_dpix("dL_dout_color", dL_dout_color, {3, H, W}, device);
  const Input in_colors = Input::optional("colors", colors, {P, 3}, device);
  const Input in_sh = Input::optional("sh", sh, {P, M, 3}, device);
  const Input in_scales = Input::optional("scales", scales, {P, 3}, device);
  const Input in_rotations = Input::optional("rotations", rotations, {P, 4}, device);
  const Input in_cov3D = Input::optional("cov3D_precomp", cov3D_precomp, {P, 6}, device);
  checkDeviceAndType("radii", radii, device, at::kInt);
  TORCH_CHECK(radii.dim() == 1 && radii.size(0) == P, "radii must have shape [", P, "], but has ",
              radii.sizes());
  const at::Tensor in_radii = radii.contiguous();

  char* const geom = bufferMemory("geomBuffer", geomBuffer, device);
  char* const binning = bufferMemory("binningBuffer", binningBuffer, device);
  char* const img = bufferMemory("imageBuffer", imageBuffer, device);
  checkBufferSizes(geomBuffer.numel(), binningBuffer.numel(), imageBuffer.numel(), P, R, W, H);
  if (device.is_cpu() || debug || P == 0) checkIntersections(geomBuffer, P, R);

  at::Tensor dL_dmeans2D = at::zeros({P, 3}, means3D.options());
  at::Tensor dL_dcolors = at::zeros({P, 3}, means3D.options());
  at::Tensor dL_dopacity = at::zeros({P, 1}, means3D.options());
  at::Tensor dL_dmeans3D = at::zeros({P, 3}, means3D.options());
  at::Tensor dL_dcov3D = at::zeros({P, 6}, means3D.options());
  at::Tensor dL_dsh = at::zeros({P, M, 3}, means3D.options());
  at::Tensor dL_dscales = at::zeros({P, 3}, means3D.options());
  at::Tensor dL_drotations = at::zeros({P, 4}, means3D.options());
  at::Tensor dL_dconic = at::zeros({P, 3}, means3D.options());  // Passes between the stages.

  tiny::Backward* backward = tiny::cpu::backward;
  CUstream_st* stream = nullptr;
#ifdef WITH_CUDA
  if (device.is_cuda()) {
    backward = tiny::gpu::backward;
    stream = c10::cuda::getCurrentCUDAStream().stream();
  }
#endif
  using tiny::Quat;
  using tiny::Vec3;
  backward(geom, geomBuffer.numel(), binning, img, P, degree, M, R, in_background.as<Vec3>(), W, H,
           in_means.as<Vec3>(), in_sh.as<Vec3>(), in_colors.as<Vec3>(), in_scales.as<Vec3>(),
           scale_modifier, in_rotations.as<Quat>(), in_cov3D.as<float>(), in_view.as<float>(),
           in_proj.as<float>(), in_campos.as<Vec3>(), tan_fovx, tan_fovy, in_radii.data_ptr<int>(),
           in_dL_dpix.as<float>(), output<Vec3>(dL_dmeans2D), output<tiny::Conic>(dL_dconic),
           output<float>(dL_dopacity), output<Vec3>(dL_dcolors), output<Vec3>(dL_dmeans3D),
           output<float>(dL_dcov3D), output<Vec3>(dL_dsh), output<Vec3>(dL_dscales),
           output<Quat>(dL_drotations), stream, debug);
  return std::make_tuple(dL_dmeans2D, dL_dcolors, dL_dopacity, dL_dmeans3D, dL_dcov3D, dL_dsh,
                         dL_dscales, dL_drotations);
}

PYBIND11_MODULE(TORCH_EXTENSION_NAME, module) {
  using pybind11::arg;
  module.def("rasterize_gaussians", &RasterizeGaussians, arg("background"), arg("means3D"),
             arg("colors"), arg("opacity"), arg("scales"), arg("rotations"), arg("scale_modifier"),
             arg("cov3D_precomp"), arg("viewmatrix"), arg("projmatrix"), arg("tan_fovx"),
             arg("tan_fovy"), arg("image_height"), arg("image_width"), arg("sh"), arg("degree"),
             arg("campos"), arg("prefiltered"), arg("debug"));
  module.def("rasterize_gaussians_backward", &RasterizeGaussiansBackward, arg("background"),
             arg("means3D"), arg("radii"), arg("colors"), arg("scales"), arg("rotations"),
             arg("scale_modifier"), arg("cov3D_precomp"), arg("viewmatrix"), arg("projmatrix"),
             arg("tan_fovx"), arg("tan_fovy"), arg("dL_dout_color"), arg("sh"), arg("degree"),
             arg("campos"), arg("geomBuffer"), arg("R"), arg("binningBuffer"), arg("imageBuffer"),
             arg("debug"));
  module.def("set_guarded", [](bool guarded) { guard_enabled = guarded; }, arg("guarded"));
  module.attr("with_cuda") = pybind11::bool_(kWithCuda);
}
