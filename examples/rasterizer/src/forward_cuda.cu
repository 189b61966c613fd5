// The forward pass on a CUDA device.
#include <cuda_runtime.h>

#include <cub/device/device_radix_sort.cuh>
#include <cub/device/device_scan.cuh>

#include "forward.h"
#include "launch.h"
#include "stages.h"

namespace tiny {
namespace gpu {

// One thread per Gaussian.
__global__ void preprocessCUDA(
    int P, int D, int M, const Vec3* orig_points, const Vec3* scales, float scale_modifier,
    const Quat* rotations, const float* opacities, const Vec3* shs, bool* clamped,
    const float* cov3D_precomp, const Vec3* colors_precomp, const float* viewmatrix,
    const float* projmatrix, const Vec3* cam_pos, int W, int H, float tan_fovx, float tan_fovy,
    float focal_x, float focal_y, int* radii, Vec2* points_xy_image, float* depths, float* cov3Ds,
    Vec3* rgb, ConicOpacity* conic_opacity, TileGrid grid, uint32_t* tiles_touched,
    bool prefiltered, bool guarded) {
  const int idx = blockIdx.x * blockDim.x + threadIdx.x;
  if (idx >= P) return;
  const Gaussians in{D, M, orig_points, scales, scale_modifier, rotations, opacities, shs,
                     cov3D_precomp, colors_precomp};
  const Camera camera{viewmatrix, projmatrix, cam_pos, W, H, tan_fovx, tan_fovy, focal_x, focal_y};
  const Splats out{radii, points_xy_image, depths, cov3Ds, rgb, clamped, conic_opacity,
                   tiles_touched};
  preprocessGaussian(idx, in, camera, grid, prefiltered, guarded, out);
}

// One thread per Gaussian.
__global__ void duplicateWithKeys(int P, const Vec2* points_xy, const float* depths,
                                  const uint32_t* offsets, uint64_t* gaussian_keys_unsorted,
                                  uint32_t* gaussian_values_unsorted, const int* radii,
                                  TileGrid grid) {
  const int idx = blockIdx.x * blockDim.x + threadIdx.x;
  if (idx >= P) return;
  writeKeys(idx, points_xy, depths, offsets, radii, grid, gaussian_keys_unsorted,
            gaussian_values_unsorted);
}

// One thread per intersection.
__global__ void identifyTileRanges(int L, const uint64_t* point_list_keys, Range* ranges) {
  const int idx = blockIdx.x * blockDim.x + threadIdx.x;
  if (idx >= L) return;
  markTileRange(idx, L, point_list_keys, ranges);
}

// One block per tile and one thread per pixel. The block loads its splats into shared memory in
// batches, so threads outside the image stay to load their share.
__global__ void __launch_bounds__(kBlockSize)
    renderCUDA(const Range* ranges, const uint32_t* point_list, int W, int H,
               const Vec2* points_xy_image, const Vec3* features, const ConicOpacity* conic_opacity,
               float* final_T, uint32_t* n_contrib, const Vec3* bg_color, float* out_color) {
  __shared__ Vec2 batch_centers[kBlockSize];
  __shared__ ConicOpacity batch_conics[kBlockSize];
  __shared__ Vec3 batch_colors[kBlockSize];

  const Range range = ranges[blockIdx.y * gridDim.x + blockIdx.x];
  const uint32_t rank = threadIdx.y * kTileSize + threadIdx.x;
  const int x = blockIdx.x * kTileSize + threadIdx.x;
  const int y = blockIdx.y * kTileSize + threadIdx.y;
  const bool inside = x < W && y < H;
  Pixel pixel{x, y};
  pixel.done = !inside;

  for (uint32_t first = range.begin; first < range.end; first += kBlockSize) {
    // This barrier also keeps the previous batch in place until every thread has read it.
    if (__syncthreads_and(pixel.done)) break;
    const uint32_t count = min(range.end - first, static_cast<uint32_t>(kBlockSize));
    if (rank < count) {
      const uint32_t id = point_list[first + rank];
      batch_centers[rank] = points_xy_image[id];
      batch_conics[rank] = conic_opacity[id];
      batch_colors[rank] = features[id];
    }
    __syncthreads();
    for (uint32_t i = 0; i < count && !pixel.done; ++i) {
      blendSplat(pixel, first + i - range.begin + 1, batch_centers[i], batch_conics[i],
                 batch_colors[i]);
    }
  }
  if (inside) storePixel(pixel, W, H, *bg_color, final_T, n_contrib, out_color);
}

namespace {

// With a null `scratch`, this and sortByKey only set `scratch_bytes`.
void scanTiles(void* scratch, size_t& scratch_bytes, int P, const uint32_t* tiles_touched,
               uint32_t* point_offsets, cudaStream_t stream) {
  check(cub::DeviceScan::InclusiveScan(scratch, scratch_bytes, tiles_touched, point_offsets,
                                       SaturatingAdd(), P, stream),
        "scanTiles");
}

void sortByKey(void* scratch, size_t& scratch_bytes, int count, const uint64_t* keys_in,
               uint64_t* keys_out, const uint32_t* values_in, uint32_t* values_out,
               cudaStream_t stream) {
  check(cub::DeviceRadixSort::SortPairs(scratch, scratch_bytes, keys_in, keys_out, values_in,
                                        values_out, count, 0, 64, stream),
        "sortByKey");
}

uint32_t readFromDevice(const uint32_t* address, cudaStream_t stream) {
  uint32_t value = 0;
  check(cudaMemcpyAsync(&value, address, sizeof value, cudaMemcpyDeviceToHost, stream),
        "readFromDevice");
  check(cudaStreamSynchronize(stream), "readFromDevice");
  return value;
}

}  // namespace

int forward(Buffer& geomBuffer, Buffer& binningBuffer, Buffer& imgBuffer, int P, int D, int M,
            const Vec3* background, int width, int height, const Vec3* means3D, const Vec3* shs,
            const Vec3* colors_precomp, const float* opacities, const Vec3* scales,
            float scale_modifier, const Quat* rotations, const float* cov3D_precomp,
            const float* viewmatrix, const float* projmatrix, const Vec3* cam_pos, float tan_fovx,
            float tan_fovy, bool prefiltered, bool guarded, float* out_color, int* radii,
            cudaStream_t stream, bool debug) {
  const float focal_x = width / (2 * tan_fovx);
  const float focal_y = height / (2 * tan_fovy);
  const TileGrid grid = tileGrid(width, height);
  size_t scan_bytes = 0;
  scanTiles(nullptr, scan_bytes, P, nullptr, nullptr, stream);
  const auto geomState = allocateState<GeometryState>(geomBuffer, P, scan_bytes);
  const auto imgState = allocateState<ImageState>(imgBuffer, width * height);

  int num_rendered = 0;
  if (P > 0) {
    preprocessCUDA<<<blocksFor(P), kBlockSize, 0, stream>>>(
        P, D, M, means3D, scales, scale_modifier, rotations, opacities, shs, geomState.clamped,
        cov3D_precomp, colors_precomp, viewmatrix, projmatrix, cam_pos, width, height, tan_fovx,
        tan_fovy, focal_x, focal_y, radii, geomState.means2D, geomState.depths, geomState.cov3D,
        geomState.rgb, geomState.conic_opacity, grid, geomState.tiles_touched, prefiltered,
        guarded);
    finishStage("preprocessCUDA", stream, debug);
    scanTiles(geomState.scan_scratch, scan_bytes, P, geomState.tiles_touched,
              geomState.point_offsets, stream);
    finishStage("scanTiles", stream, debug);
    num_rendered = checkedIntersections(readFromDevice(geomState.point_offsets + P - 1, stream));
  }

  size_t sort_bytes = 0;
  sortByKey(nullptr, sort_bytes, num_rendered, nullptr, nullptr, nullptr, nullptr, stream);
  const auto binningState = allocateState<BinningState>(binningBuffer, num_rendered, sort_bytes);
  check(cudaMemsetAsync(imgState.ranges, 0, sizeof(Range) * grid.x * grid.y, stream),
        "clearing ranges");

  if (num_rendered > 0) {
    if (!guarded) {
      check(cudaMemsetAsync(binningState.point_list, kStaleByte, binningState.listBytes(), stream),
            "filling the binning buffer");
    }
    duplicateWithKeys<<<blocksFor(P), kBlockSize, 0, stream>>>(
        P, geomState.means2D, geomState.depths, geomState.point_offsets,
        binningState.point_list_keys_unsorted, binningState.point_list_unsorted, radii, grid);
    finishStage("duplicateWithKeys", stream, debug);
    sortByKey(binningState.sort_scratch, sort_bytes, num_rendered,
              binningState.point_list_keys_unsorted, binningState.point_list_keys,
              binningState.point_list_unsorted, binningState.point_list, stream);
    finishStage("sortByKey", stream, debug);
    identifyTileRanges<<<blocksFor(num_rendered), kBlockSize, 0, stream>>>(
        num_rendered, binningState.point_list_keys, imgState.ranges);
    finishStage("identifyTileRanges", stream, debug);
  }

  renderCUDA<<<dim3(grid.x, grid.y), dim3(kTileSize, kTileSize), 0, stream>>>(
      imgState.ranges, binningState.point_list, width, height, geomState.means2D,
      colors_precomp ? colors_precomp : geomState.rgb, geomState.conic_opacity,
      imgState.accum_alpha, imgState.n_contrib, background, out_color);
  finishStage("renderCUDA", stream, debug);
  return num_rendered;
}

}  // namespace gpu
}  // namespace tiny
