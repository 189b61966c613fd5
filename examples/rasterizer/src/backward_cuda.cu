// The backward pass on a CUDA device.
#include "backward.h"
#include "launch.h"
#include "stages_backward.h"

namespace tiny {
namespace gpu {

// One block per tile and one thread per pixel. The block loads its splats into shared memory in
// batches, the farthest first, so threads outside the image stay to load their share.
__global__ void __launch_bounds__(kBlockSize) renderBackwardCUDA(
    const Range* ranges, const uint32_t* point_list, int W, int H, const Vec2* points_xy_image,
    const Vec3* features, const ConicOpacity* conic_opacity, const float* final_T,
    const uint32_t* n_contrib, const Vec3* bg_color, const float* dL_dpix, Vec3* dL_dmean2D,
    Conic* dL_dconic, float* dL_dopacity, Vec3* dL_dcolor) {
  __shared__ uint32_t batch_ids[kBlockSize];
  __shared__ Vec2 batch_centers[kBlockSize];
  __shared__ ConicOpacity batch_conics[kBlockSize];
  __shared__ Vec3 batch_colors[kBlockSize];

  const Range range = ranges[blockIdx.y * gridDim.x + blockIdx.x];
  const uint32_t rank = threadIdx.y * kTileSize + threadIdx.x;
  const int x = blockIdx.x * kTileSize + threadIdx.x;
  const int y = blockIdx.y * kTileSize + threadIdx.y;
  const SplatGradients out{dL_dmean2D, dL_dconic, dL_dopacity, dL_dcolor};
  BlendedPixel pixel{};  // Outside the image, a pixel has no contributors.
  if (x < W && y < H) pixel = loadPixel(x, y, W, H, *bg_color, final_T, n_contrib, dL_dpix);

  // A batch holds the places last, last - 1, ..., last - count + 1.
  for (uint32_t last = range.end - range.begin, count = 0; last > 0; last -= count) {
    count = min(last, static_cast<uint32_t>(kBlockSize));
    // This barrier also keeps the previous batch in place until every thread has read it.
    if (__syncthreads_and(pixel.last_contributor <= last - count)) continue;
    if (rank < count) {
      const uint32_t id = point_list[range.begin + last - rank - 1];
      batch_ids[rank] = id;
      batch_centers[rank] = points_xy_image[id];
      batch_conics[rank] = conic_opacity[id];
      batch_colors[rank] = features[id];
    }
    __syncthreads();
    for (uint32_t i = 0; i < count; ++i) {
      blendSplatBackward(pixel, last - i, batch_ids[i], batch_centers[i], batch_conics[i],
                         batch_colors[i], W, H, out);
    }
  }
}

// One thread per Gaussian.
__global__ void preprocessBackwardCUDA(
    int P, int D, int M, const Vec3* means3D, const Vec3* scales, float scale_modifier,
    const Quat* rotations, const Vec3* shs, const bool* clamped, const float* viewmatrix,
    const float* projmatrix, const Vec3* cam_pos, int W, int H, float tan_fovx, float tan_fovy,
    float focal_x, float focal_y, const int* radii, const float* cov3Ds,
    const ConicOpacity* conic_opacity, Vec3* dL_dmean2D, Conic* dL_dconic, Vec3* dL_dcolor,
    Vec3* dL_dmean3D, float* dL_dcov3D, Vec3* dL_dsh, Vec3* dL_dscale, Quat* dL_drot) {
  const int idx = blockIdx.x * blockDim.x + threadIdx.x;
  if (idx >= P) return;
  const Gaussians in{D, M, means3D, scales, scale_modifier, rotations, /*opacities=*/nullptr, shs,
                     /*cov3D_precomp=*/nullptr, /*colors_precomp=*/nullptr};
  const Camera camera{viewmatrix, projmatrix, cam_pos, W, H, tan_fovx, tan_fovy, focal_x, focal_y};
  const SavedSplats saved{radii, cov3Ds, clamped, conic_opacity};
  const SplatGradients dL_dsplats{dL_dmean2D, dL_dconic, /*opacities=*/nullptr, dL_dcolor};
  const GaussianGradients out{dL_dmean3D, dL_dcov3D, dL_dsh, dL_dscale, dL_drot};
  preprocessGaussianBackward(idx, in, camera, saved, dL_dsplats, out);
}

void backward(
    char* geomBuffer, size_t geom_bytes, char* binningBuffer, char* imgBuffer, int P, int D, int M,
    int R, const Vec3* background, int width, int height, const Vec3* means3D, const Vec3* shs,
    const Vec3* colors_precomp, const Vec3* scales, float scale_modifier, const Quat* rotations,
    const float* cov3D_precomp, const float* viewmatrix, const float* projmatrix,
    const Vec3* cam_pos, float tan_fovx, float tan_fovy, const int* radii, const float* dL_dpix,
    Vec3* dL_dmean2D, Conic* dL_dconic, float* dL_dopacity, Vec3* dL_dcolor, Vec3* dL_dmean3D,
    float* dL_dcov3D, Vec3* dL_dsh, Vec3* dL_dscale, Quat* dL_drot, cudaStream_t stream,
    bool debug) {
  const float focal_x = width / (2 * tan_fovx);
  const float focal_y = height / (2 * tan_fovy);
  const auto geomState = locateGeometry(geomBuffer, geom_bytes, P);
  const auto binningState = locateState<BinningState>(binningBuffer, R, /*scratch_bytes=*/0);
  const auto imgState = locateState<ImageState>(imgBuffer, width * height);
  if (R == 0) return;  // Nothing was drawn, so every gradient is zero.

  const TileGrid grid = tileGrid(width, height);
  renderBackwardCUDA<<<dim3(grid.x, grid.y), dim3(kTileSize, kTileSize), 0, stream>>>(
      imgState.ranges, binningState.point_list, width, height, geomState.means2D,
      colors_precomp ? colors_precomp : geomState.rgb, geomState.conic_opacity,
      imgState.accum_alpha, imgState.n_contrib, background, dL_dpix, dL_dmean2D, dL_dconic,
      dL_dopacity, dL_dcolor);
  finishStage("renderBackwardCUDA", stream, debug);
  preprocessBackwardCUDA<<<blocksFor(P), kBlockSize, 0, stream>>>(
      P, D, M, means3D, scales, scale_modifier, rotations, shs, geomState.clamped, viewmatrix,
      projmatrix, cam_pos, width, height, tan_fovx, tan_fovy, focal_x, focal_y, radii,
      cov3D_precomp ? cov3D_precomp : geomState.cov3D, geomState.conic_opacity, dL_dmean2D,
      dL_dconic, dL_dcolor, dL_dmean3D, dL_dcov3D, dL_dsh, dL_dscale, dL_drot);
  finishStage("preprocessBackwardCUDA", stream, debug);
}

}  // namespace gpu
}  // namespace tiny
