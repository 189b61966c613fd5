// Kernels that can be made to go wrong. This compiles as CUDA, and as C++ for the CPU.
#ifdef __CUDACC__
#define KERNEL __global__
#define FOR_EACH(i, count) if (const long i = blockIdx.x * blockDim.x + threadIdx.x; i < count)
#define LAUNCH(kernel, count, stream) kernel<<<(count + 255) / 256, 256, 0, (cudaStream_t)stream>>>
#define ADD(place, value) atomicAdd(place, value)
#else
#define KERNEL
#define FOR_EACH(i, count) for (long i = 0; i < count; ++i)
#define LAUNCH(kernel, count, stream) kernel
#define ADD(place, value) *(place) += value
#endif

KERNEL void double_kernel(const float* x, float* out, long count) {
  FOR_EACH(i, count) out[i] = 2 * x[i];
}

KERNEL void root_kernel(const float* x, float* out, long count) {
  FOR_EACH(i, count) {
    if (x[i] >= 0) out[i] = __builtin_sqrtf(x[i]);
  }
}

template <typename Number>
KERNEL void add_kernel(const Number* x, Number* out, long count) {
  FOR_EACH(i, count) ADD(out + i, x[i]);
}

extern "C" void add_float32(const float* x, float* out, long count, void* stream) {
  LAUNCH(add_kernel, count, stream)(x, out, count);
}

extern "C" void add_float64(const double* x, double* out, long count, void* stream) {
  LAUNCH(add_kernel, count, stream)(x, out, count);
}

extern "C" void doubled(const float* x, float* out, long count, void* stream) {
  LAUNCH(double_kernel, count, stream)(x, out, count);
}

extern "C" void roots(const float* x, float* out, long count, void* stream) {
  LAUNCH(root_kernel, count, stream)(x, out, count);
}
