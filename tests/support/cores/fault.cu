// Runs the example's kernels, without torch, into a fault. record.sh keeps the GPU core.
// With an argument it traps in preprocessCUDA; without, it faults in identifyTileRanges.
#include <vector>

#include "forward_cuda.cu"

struct DeviceBuffer : tiny::Buffer {
  char* allocate(size_t bytes) override {
    char* memory = nullptr;
    cudaMalloc(&memory, bytes);
    return memory;
  }
};

template <typename T = float>
T* upload(const std::vector<float>& values) {
  char* memory = DeviceBuffer().allocate(values.size() * sizeof(float));
  cudaMemcpy(memory, values.data(), values.size() * sizeof(float), cudaMemcpyHostToDevice);
  return reinterpret_cast<T*>(memory);
}

int main(int count, char**) {
  constexpr int P = 300, W = 64, H = 48;
  const bool traps = count > 1;
  std::vector<float> means, covariances;
  for (int i = 0; i < P; ++i) {
    const float variance = i % 100 == 33 ? -0.01f : 0.001f;
    means.insert(means.end(), {(i % 20 - 10) / 16.f, (i / 20 - 7) / 16.f, 2});
    covariances.insert(covariances.end(), {variance, 0, 0, variance, 0, variance});
  }
  if (traps) means[3 * 270 + 2] = -1;
  using tiny::Vec3;
  DeviceBuffer geometry, binning, image;
  tiny::gpu::forward(
      geometry, binning, image, P, 0, 0, upload<Vec3>({0, 0, 0}), W, H, upload<Vec3>(means),
      nullptr, upload<Vec3>(std::vector<float>(3 * P, 0.25f)), upload(std::vector<float>(P, 0.5f)),
      nullptr, 1, nullptr, upload(covariances),
      upload({1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1, 0, 0, 0, 0, 1}),
      upload({2, 0, 0, 0, 0, 2, 0, 0, 0, 0, 1, 1, 0, 0, -0.02f, 0}), upload<Vec3>({0, 0, 0}), 0.5f,
      0.5f, traps, false, upload(std::vector<float>(3 * W * H)),
      upload<int>(std::vector<float>(P)), nullptr, true);
}
