// A launch with no blocks, whose error nothing looks at.
__global__ void fill(int* out) { out[threadIdx.x] = 1; }

int main(int count, char**) {
  int* out = nullptr;
  cudaMalloc(&out, 128);
  fill<<<1, 32>>>(out);
  fill<<<count - 1, 32>>>(out);
  return cudaDeviceSynchronize();
}
