// Kernels for shared_tensors.py.
__device__ __noinline__ void when_marked() { asm volatile("" ::: "memory"); }

__global__ void mark_kernel(int* values, int mark) {
  values[threadIdx.x] = mark;
  __syncthreads();
  when_marked();
}

extern "C" int mark(int* values, int mark) {
  mark_kernel<<<1, 32>>>(values, mark);
  return cudaDeviceSynchronize();
}
