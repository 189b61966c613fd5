// The backward pass on the CPU: the CUDA rasterizer's stages, as single-threaded loops.
#include "backward.h"
#include "stages_backward.h"

namespace tiny {
namespace cpu {

TINY_STAGE void renderBackwardCPU(
    const Range* ranges, const uint32_t* point_list, int W, int H, const Vec2* points_xy_image,
    const Vec3* features, const ConicOpacity* conic_opacity, const float* final_T,
    const uint32_t* n_contrib, const Vec3* bg_color, const float* dL_dpix, Vec3* dL_dmean2D,
    Conic* dL_dconic, float* dL_dopacity, Vec3* dL_dcolor) {
  const TileGrid grid = tileGrid(W, H);
  const SplatGradients out{dL_dmean2D, dL_dconic, dL_dopacity, dL_dcolor};
  for (int y = 0; y < H; ++y) {
    for (int x = 0; x < W; ++x) {
      const Range range = ranges[y / kTileSize * grid.x + x / kTileSize];
      BlendedPixel pixel = loadPixel(x, y, W, H, *bg_color, final_T, n_contrib, dL_dpix);
      for (uint32_t place = range.end - range.begin; place > 0; --place) {
        const uint32_t id = point_list[range.begin + place - 1];
        blendSplatBackward(pixel, place, id, points_xy_image[id], conic_opacity[id], features[id],
                           W, H, out);
      }
    }
  }
}

TINY_STAGE void preprocessBackwardCPU(
    int P, int D, int M, const Vec3* means3D, const Vec3* scales, float scale_modifier,
    const Quat* rotations, const Vec3* shs, const bool* clamped, const float* viewmatrix,
    const float* projmatrix, const Vec3* cam_pos, int W, int H, float tan_fovx, float tan_fovy,
    float focal_x, float focal_y, const int* radii, const float* cov3Ds,
    const ConicOpacity* conic_opacity, Vec3* dL_dmean2D, Conic* dL_dconic, Vec3* dL_dcolor,
    Vec3* dL_dmean3D, float* dL_dcov3D, Vec3* dL_dsh, Vec3* dL_dscale, Quat* dL_drot) {
  const Gaussians in{D, M, means3D, scales, scale_modifier, rotations, /*opacities=*/nullptr, shs,
                     /*cov3D_precomp=*/nullptr, /*colors_precomp=*/nullptr};
  const Camera camera{viewmatrix, projmatrix, cam_pos, W, H, tan_fovx, tan_fovy, focal_x, focal_y};
  const SavedSplats saved{radii, cov3Ds, clamped, conic_opacity};
  const SplatGradients dL_dsplats{dL_dmean2D, dL_dconic, /*opacities=*/nullptr, dL_dcolor};
  const GaussianGradients out{dL_dmean3D, dL_dcov3D, dL_dsh, dL_dscale, dL_drot};
  for (int idx = 0; idx < P; ++idx) {
    preprocessGaussianBackward(idx, in, camera, saved, dL_dsplats, out);
  }
}

void backward(
    char* geomBuffer, size_t geom_bytes, char* binningBuffer, char* imgBuffer, int P, int D, int M,
    int R, const Vec3* background, int width, int height, const Vec3* means3D, const Vec3* shs,
    const Vec3* colors_precomp, const Vec3* scales, float scale_modifier, const Quat* rotations,
    const float* cov3D_precomp, const float* viewmatrix, const float* projmatrix,
    const Vec3* cam_pos, float tan_fovx, float tan_fovy, const int* radii, const float* dL_dpix,
    Vec3* dL_dmean2D, Conic* dL_dconic, float* dL_dopacity, Vec3* dL_dcolor, Vec3* dL_dmean3D,
    float* dL_dcov3D, Vec3* dL_dsh, Vec3* dL_dscale, Quat* dL_drot, CUstream_st* /*stream*/,
    bool /*debug*/) {
  const float focal_x = width / (2 * tan_fovx);
  const float focal_y = height / (2 * tan_fovy);
  const auto geomState = locateGeometry(geomBuffer, geom_bytes, P);
  const auto binningState = locateState<BinningState>(binningBuffer, R, /*scratch_bytes=*/0);
  const auto imgState = locateState<ImageState>(imgBuffer, width * height);
  if (R == 0) return;  // Nothing was drawn, so every gradient is zero.

  renderBackwardCPU(
      imgState.ranges, binningState.point_list, width, height, geomState.means2D,
      colors_precomp ? colors_precomp : geomState.rgb, geomState.conic_opacity,
      imgState.accum_alpha, imgState.n_contrib, background, dL_dpix, dL_dmean2D, dL_dconic,
      dL_dopacity, dL_dcolor);
  preprocessBackwardCPU(
      P, D, M, means3D, scales, scale_modifier, rotations, shs, geomState.clamped, viewmatrix,
      projmatrix, cam_pos, width, height, tan_fovx, tan_fovy, focal_x, focal_y, radii,
      cov3D_precomp ? cov3D_precomp : geomState.cov3D, geomState.conic_opacity, dL_dmean2D,
      dL_dconic, dL_dcolor, dL_dmean3D, dL_dcov3D, dL_dsh, dL_dscale, dL_drot);
}

}  // namespace cpu
}  // namespace tiny
