// A kernel that traps among the kinds of variable that only a kernel has.
#include <ATen/core/TensorAccessor.h>
#include <c10/util/Half.h>

__global__ void look(at::PackedTensorAccessor32<float, 2> transposed, const float3* points,
                     const c10::Half* halves, int count) {
  __shared__ float squares[4][8];
  extern __shared__ int dynamic[];
  const int lane = threadIdx.x;
  float own[3] = {1.0f * lane, 2.0f * lane, 3.0f * lane};
  squares[lane / 8][lane % 8] = lane * lane + 1000 * blockIdx.x;
  dynamic[lane] = -lane;
  __syncthreads();
  if (blockIdx.x == 1 && lane == 5) __trap();
  if (!count) transposed[0][0] = own[lane % 3] + squares[0][0] + dynamic[0] + points[0].x + halves[0].x;
}

int main() {
  float values[12], *on_device = nullptr;
  for (int n = 0; n < 12; ++n) values[n] = n;
  cudaMalloc(&on_device, sizeof values);
  cudaMemcpy(on_device, values, sizeof values, cudaMemcpyHostToDevice);
  const int32_t sizes[] = {3, 4}, strides[] = {1, 3};
  look<<<2, 32, 32 * sizeof(int)>>>({on_device, sizes, strides}, (float3*)on_device,
                                    (c10::Half*)(on_device + 1), 4);
  return cudaDeviceSynchronize();
}
