// Kernels whose results depend on the stream or on chance, and right ones like them.
#include <ATen/TensorOperators.h>
#include <ATen/core/Tensor.h>
#include <ATen/ops/empty.h>
#include <ATen/ops/zeros.h>
#include <ATen/ops/zeros_like.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

namespace {

constexpr int kThreads = 1024;
enum How { kRight, kDefaultStream, kDefaultStreamWithWaits, kNoBarrier, kAtomic };

// Reverses each run of kThreads elements, or adds them all to the first few.
__global__ void turn_kernel(const float* x, float* out, int64_t count, int how) {
  __shared__ float run[kThreads];
  const int64_t at = int64_t{blockIdx.x} * kThreads + threadIdx.x;
  run[threadIdx.x] = at < count ? x[at] : 0;
  if (how != kNoBarrier) __syncthreads();
  if (at < count && how == kAtomic) atomicAdd(out + at % 4, x[at]);
  if (at < count && how != kAtomic) out[at] = run[kThreads - 1 - threadIdx.x];
}

at::Tensor turn(const at::Tensor& given, int64_t how) {
  const at::Tensor x = given.contiguous(), out = at::zeros_like(x);
  if (!x.numel()) return out;
  const bool is_on_default = how == kDefaultStream || how == kDefaultStreamWithWaits;
  cudaStream_t stream = is_on_default ? nullptr : c10::cuda::getCurrentCUDAStream().stream();
  if (how == kDefaultStreamWithWaits) cudaDeviceSynchronize();
  turn_kernel<<<(x.numel() - 1) / kThreads + 1, kThreads, 0, stream>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), x.numel(), how);
  if (how == kDefaultStreamWithWaits) cudaDeviceSynchronize();
  return out;
}

__device__ float own_count;
__managed__ float managed_count;

__constant__ float* place_of_count;

__global__ void count_kernel(float* given, float* out, int how) {
  float* const counts[] = {&own_count, &managed_count, place_of_count};
  *out = ++*(given ? given : counts[how]);
}

float* zeros_of_cudas(size_t count) {
  float* start = nullptr;
  cudaMalloc(&start, count * sizeof(float));
  cudaMemset(start, 0, count * sizeof(float));
  return start;
}

// How often it has been called, which only the GPU knows.
at::Tensor count(const at::Tensor& x, int64_t how) {
  constexpr size_t kMany = 5 << 20;
  static float* const buffer = zeros_of_cudas(kMany);
  static const auto holder = std::make_unique<float*>(zeros_of_cudas(1));
  static const at::Tensor counts = at::zeros({1000}, x.options());
  [[maybe_unused]] static const bool is_placed = [] {
    const float* place = zeros_of_cudas(1);
    return !cudaMemcpyToSymbol(place_of_count, &place, sizeof place);
  }();
  float* const places[] = {
      nullptr, nullptr, nullptr, buffer + kMany - 1, *holder, counts.data_ptr<float>() + 999};
  const at::Tensor out = at::zeros({1}, x.options());
  count_kernel<<<1, 1, 0, c10::cuda::getCurrentCUDAStream().stream()>>>(
      places[how], out.data_ptr<float>(), how);
  return out;
}

// The kernel reads the host's memory, which must be pinned.
at::Tensor from_host(const at::Tensor& x) {
  const at::Tensor out = at::zeros(x.sizes(), at::kCUDA);
  turn_kernel<<<1, kThreads, 0, c10::cuda::getCurrentCUDAStream().stream()>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), x.numel(), kRight);
  return out;
}

at::Tensor add_to_empty(const at::Tensor& x) {
  const at::Tensor out = at::empty({4}, x.options());
  turn_kernel<<<1, kThreads, 0, c10::cuda::getCurrentCUDAStream().stream()>>>(
      x.data_ptr<float>(), out.data_ptr<float>(), kThreads, kAtomic);
  return out;
}

// It is made before CUDA starts, and so is destroyed after CUDA has ended.
at::Tensor kept_to_the_end;

// It keeps handles of CUDA's, and a tensor that it only reads. Those are no state.
at::Tensor with_handles(const at::Tensor& x, int64_t how) {
  static const at::Tensor table = at::zeros({1}, x.options());
  static cudaStream_t own = nullptr;
  static cudaEvent_t done = nullptr;
  if (!own) cudaStreamCreate(&own);
  if (!done) cudaEventCreate(&done);
  const at::Tensor out = turn(x + table, how);
  cudaEventRecord(done, c10::cuda::getCurrentCUDAStream().stream());
  cudaStreamWaitEvent(own, done);
  return out;
}

}  // namespace

TORCH_LIBRARY(fickle_gpu, m) {
  m.def("turn(Tensor x, int how) -> Tensor", turn);
  m.def("add_to_empty(Tensor x) -> Tensor", add_to_empty);
  m.def("from_host(Tensor x) -> Tensor", from_host);
  m.def("keep_zeros(Tensor x) -> ()", [](const at::Tensor& x) { kept_to_the_end = at::zeros_like(x); });
  m.def("with_handles(Tensor x, int how) -> Tensor", with_handles);
  for (const char* name : {"variable", "managed", "constant", "buffer", "held_buffer", "tensor"}) {
    m.def((std::string(name) + "(Tensor x, int how) -> Tensor").c_str(), count);
  }
}
