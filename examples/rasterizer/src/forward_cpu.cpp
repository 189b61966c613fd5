// The forward pass on the CPU: the CUDA rasterizer's stages, as single-threaded loops.
#include <utility>
#include <vector>

#include "forward.h"
#include "stages.h"

namespace tiny {
namespace cpu {

TINY_STAGE void preprocessCPU(
    int P, int D, int M, const Vec3* orig_points, const Vec3* scales, float scale_modifier,
    const Quat* rotations, const float* opacities, const Vec3* shs, bool* clamped,
    const float* cov3D_precomp, const Vec3* colors_precomp, const float* viewmatrix,
    const float* projmatrix, const Vec3* cam_pos, int W, int H, float tan_fovx, float tan_fovy,
    float focal_x, float focal_y, int* radii, Vec2* points_xy_image, float* depths, float* cov3Ds,
    Vec3* rgb, ConicOpacity* conic_opacity, TileGrid grid, uint32_t* tiles_touched,
    bool prefiltered, bool guarded) {
  const Gaussians in{D, M, orig_points, scales, scale_modifier, rotations, opacities, shs,
                     cov3D_precomp, colors_precomp};
  const Camera camera{viewmatrix, projmatrix, cam_pos, W, H, tan_fovx, tan_fovy, focal_x, focal_y};
  const Splats out{radii, points_xy_image, depths, cov3Ds, rgb, clamped, conic_opacity,
                   tiles_touched};
  for (int idx = 0; idx < P; ++idx) {
    preprocessGaussian(idx, in, camera, grid, prefiltered, guarded, out);
  }
}

TINY_STAGE void duplicateWithKeysCPU(int P, const Vec2* points_xy, const float* depths,
                                     const uint32_t* offsets, uint64_t* gaussian_keys_unsorted,
                                     uint32_t* gaussian_values_unsorted, const int* radii,
                                     TileGrid grid) {
  for (int idx = 0; idx < P; ++idx) {
    writeKeys(idx, points_xy, depths, offsets, radii, grid, gaussian_keys_unsorted,
              gaussian_values_unsorted);
  }
}

TINY_STAGE void identifyTileRangesCPU(int L, const uint64_t* point_list_keys, Range* ranges) {
  for (int idx = 0; idx < L; ++idx) {
    markTileRange(idx, L, point_list_keys, ranges);
  }
}

TINY_STAGE void renderCPU(const Range* ranges, const uint32_t* point_list, int W, int H,
                          const Vec2* points_xy_image, const Vec3* features,
                          const ConicOpacity* conic_opacity, float* final_T, uint32_t* n_contrib,
                          const Vec3* bg_color, float* out_color) {
  const TileGrid grid = tileGrid(W, H);
  for (int y = 0; y < H; ++y) {
    for (int x = 0; x < W; ++x) {
      const Range range = ranges[y / kTileSize * grid.x + x / kTileSize];
      Pixel pixel{x, y};
      for (uint32_t i = range.begin; i < range.end && !pixel.done; ++i) {
        const uint32_t id = point_list[i];
        blendSplat(pixel, i - range.begin + 1, points_xy_image[id], conic_opacity[id],
                   features[id]);
      }
      storePixel(pixel, W, H, *bg_color, final_T, n_contrib, out_color);
    }
  }
}

namespace {

// Writes the running sum of tiles_touched, and returns the total.
uint32_t scanTiles(int P, const uint32_t* tiles_touched, uint32_t* point_offsets) {
  uint32_t total = 0;
  for (int idx = 0; idx < P; ++idx) {
    total = SaturatingAdd()(total, tiles_touched[idx]);
    point_offsets[idx] = total;
  }
  return total;
}

struct Pairs {
  uint64_t* keys;
  uint32_t* values;
};

// A stable counting sort on the 16 key bits that start at `shift`.
void radixPass(int count, int shift, Pairs from, Pairs to) {
  std::vector<uint32_t> histogram(1 << 16);
  uint32_t* next = histogram.data();
  for (int i = 0; i < count; ++i) ++next[static_cast<uint16_t>(from.keys[i] >> shift)];
  uint32_t start = 0;
  for (uint32_t& bucket : histogram) start += std::exchange(bucket, start);
  for (int i = 0; i < count; ++i) {
    const uint32_t slot = next[static_cast<uint16_t>(from.keys[i] >> shift)]++;
    to.keys[slot] = from.keys[i];
    to.values[slot] = from.values[i];
  }
}

size_t sortScratchBytes(int count) { return count * (sizeof(uint64_t) + sizeof(uint32_t)); }

void sortByKey(int count, const BinningState& state) {
  uint64_t* scratch_keys = reinterpret_cast<uint64_t*>(state.sort_scratch);
  const Pairs scratch{scratch_keys, reinterpret_cast<uint32_t*>(scratch_keys + count)};
  const Pairs unsorted{state.point_list_keys_unsorted, state.point_list_unsorted};
  const Pairs sorted{state.point_list_keys, state.point_list};
  radixPass(count, 0, unsorted, scratch);
  radixPass(count, 16, scratch, sorted);
  radixPass(count, 32, sorted, scratch);
  radixPass(count, 48, scratch, sorted);
}

}  // namespace

int forward(Buffer& geomBuffer, Buffer& binningBuffer, Buffer& imgBuffer, int P, int D, int M,
            const Vec3* background, int width, int height, const Vec3* means3D, const Vec3* shs,
            const Vec3* colors_precomp, const float* opacities, const Vec3* scales,
            float scale_modifier, const Quat* rotations, const float* cov3D_precomp,
            const float* viewmatrix, const float* projmatrix, const Vec3* cam_pos, float tan_fovx,
            float tan_fovy, bool prefiltered, bool guarded, float* out_color, int* radii,
            CUstream_st* /*stream*/, bool /*debug*/) {
  const float focal_x = width / (2 * tan_fovx);
  const float focal_y = height / (2 * tan_fovy);
  const TileGrid grid = tileGrid(width, height);
  const auto geomState = allocateState<GeometryState>(geomBuffer, P, /*scratch_bytes=*/0);
  const auto imgState = allocateState<ImageState>(imgBuffer, width * height);

  preprocessCPU(P, D, M, means3D, scales, scale_modifier, rotations, opacities, shs,
                geomState.clamped, cov3D_precomp, colors_precomp, viewmatrix, projmatrix, cam_pos,
                width, height, tan_fovx, tan_fovy, focal_x, focal_y, radii, geomState.means2D,
                geomState.depths, geomState.cov3D, geomState.rgb, geomState.conic_opacity, grid,
                geomState.tiles_touched, prefiltered, guarded);
  const int num_rendered =
      checkedIntersections(scanTiles(P, geomState.tiles_touched, geomState.point_offsets));

  const auto binningState =
      allocateState<BinningState>(binningBuffer, num_rendered, sortScratchBytes(num_rendered));
  if (!guarded) memset(binningState.point_list, kStaleByte, binningState.listBytes());
  duplicateWithKeysCPU(P, geomState.means2D, geomState.depths, geomState.point_offsets,
                       binningState.point_list_keys_unsorted, binningState.point_list_unsorted,
                       radii, grid);
  sortByKey(num_rendered, binningState);

  memset(imgState.ranges, 0, sizeof(Range) * grid.x * grid.y);
  identifyTileRangesCPU(num_rendered, binningState.point_list_keys, imgState.ranges);

  renderCPU(imgState.ranges, binningState.point_list, width, height, geomState.means2D,
            colors_precomp ? colors_precomp : geomState.rgb, geomState.conic_opacity,
            imgState.accum_alpha, imgState.n_contrib, background, out_color);
  return num_rendered;
}

}  // namespace cpu
}  // namespace tiny
