// What each stage does for one Gaussian, one key or one pixel. The CPU rasterizer calls these in
// loops, and the CUDA rasterizer calls them once per thread.
#pragma once

#include <climits>
#include <cstdio>
#include <cstring>
#include <stdexcept>

#include "gaussian.h"

namespace tiny {

constexpr float kNearPlane = 0.2f;
constexpr float kMaxAlpha = 0.99f;
constexpr float kMinAlpha = 1.0f / 255;
constexpr float kMinTransmittance = 1e-4f;

// Truncates as CUDA does: NaN gives 0, and the result saturates. In C++ both cases are undefined.
TINY_HOST_DEVICE int toInt(float value) {
  if (isnan(value)) return 0;
  if (value >= 2147483648.0f) return INT_MAX;
  if (value <= -2147483648.0f) return INT_MIN;
  return static_cast<int>(value);
}

// The half-open rectangle of tiles that a splat covers.
struct TileRect {
  uint32_t x0, y0, x1, y1;
};

TINY_HOST_DEVICE uint32_t tileAt(float pixel, uint32_t limit) {
  const int tile = toInt(pixel / kTileSize);
  if (tile < 0) return 0;
  return static_cast<uint32_t>(tile) < limit ? tile : limit;
}

TINY_HOST_DEVICE TileRect coveredTiles(Vec2 center, int radius, TileGrid grid) {
  return {tileAt(center.x - radius, grid.x), tileAt(center.y - radius, grid.y),
          tileAt(center.x + radius + (kTileSize - 1), grid.x),
          tileAt(center.y + radius + (kTileSize - 1), grid.y)};
}

// Stage 1: project each Gaussian and count the tiles it covers.

// Either shs or colors_precomp is null, and either scales and rotations or cov3D_precomp.
struct Gaussians {
  int sh_degree, sh_count;
  const Vec3* means;
  const Vec3* scales;
  float scale_modifier;
  const Quat* rotations;
  const float* opacities;
  const Vec3* shs;
  const float* cov3D_precomp;
  const Vec3* colors_precomp;
};

struct Splats {
  int* radii;
  Vec2* centers;
  float* depths;
  float* cov3Ds;
  Vec3* rgb;
  bool* clamped;
  ConicOpacity* conic_opacity;
  uint32_t* tiles_touched;
};

TINY_HOST_DEVICE void failNotPrefiltered() {
  const char* message = "prefiltered is set, but a Gaussian is behind the near plane";
#ifdef __CUDA_ARCH__
  printf("%s\n", message);
  __trap();
#else
  throw std::runtime_error(message);
#endif
}

TINY_HOST_DEVICE void shadeGaussian(size_t idx, const Gaussians& in, Vec3 eye, const Splats& out) {
  const Vec3 color = colorFromSH(in.sh_degree, in.shs + idx * in.sh_count, in.means[idx] - eye);
  out.clamped[3 * idx] = color.x < 0;
  out.clamped[3 * idx + 1] = color.y < 0;
  out.clamped[3 * idx + 2] = color.z < 0;
  out.rgb[idx] = {fmaxf(color.x, 0.0f), fmaxf(color.y, 0.0f), fmaxf(color.z, 0.0f)};
}

TINY_HOST_DEVICE void preprocessGaussian(size_t idx, const Gaussians& in, const Camera& camera,
                                         TileGrid grid, bool prefiltered, bool guarded,
                                         const Splats& out) {
  out.radii[idx] = 0;
  out.tiles_touched[idx] = 0;

  const Vec3 view = toView(camera, in.means[idx]);
  if (view.z <= kNearPlane) {
    if (prefiltered) failNotPrefiltered();
    return;
  }

  if (!in.cov3D_precomp) {
    covarianceFromScaleRotation(in.scale_modifier * in.scales[idx], in.rotations[idx],
                                out.cov3Ds + 6 * idx);
  }
  const float* cov3D = (in.cov3D_precomp ? in.cov3D_precomp : out.cov3Ds) + 6 * idx;
  const Cov2D cov2D = projectCovariance(camera, view, cov3D);
  const float det = determinant(cov2D);
  if (det == 0) return;

  // Without this guard a NaN radius becomes 0, which still covers the tile under the centre. That
  // tile is counted here, but writeKeys skips the Gaussian and leaves its slot unwritten.
  const float extent = splatRadius(cov2D);
  if (guarded && !(isfinite(extent) && extent > 0)) return;
  const int radius = toInt(extent);

  const Vec2 center = toPixel(camera, in.means[idx]);
  const TileRect rect = coveredTiles(center, radius, grid);
  const uint32_t tiles = (rect.x1 - rect.x0) * (rect.y1 - rect.y0);
  if (tiles == 0) return;

  if (!in.colors_precomp) shadeGaussian(idx, in, *camera.position, out);
  out.depths[idx] = view.z;
  out.radii[idx] = radius;
  out.centers[idx] = center;
  out.conic_opacity[idx] = {cov2D.yy / det, -cov2D.xy / det, cov2D.xx / det, in.opacities[idx]};
  out.tiles_touched[idx] = tiles;
}

// Stage 2: sum the counts. The sum saturates, so that an overflow shows in the total.

struct SaturatingAdd {
  TINY_HOST_DEVICE uint32_t operator()(uint32_t a, uint32_t b) const {
    return a > UINT32_MAX - b ? UINT32_MAX : a + b;
  }
};

inline int checkedIntersections(uint32_t total) {
  if (total > INT_MAX) throw std::runtime_error("more than 2^31 - 1 tile intersections");
  return static_cast<int>(total);
}

// Stage 3: write one key per covered tile. Depths are positive, so their bits sort as they do, and
// sorting the keys orders the intersections by tile and then front to back.

TINY_HOST_DEVICE void writeKeys(uint32_t idx, const Vec2* centers, const float* depths,
                                const uint32_t* offsets, const int* radii, TileGrid grid,
                                uint64_t* keys, uint32_t* values) {
  if (radii[idx] <= 0) return;
  uint32_t depth_bits;
  memcpy(&depth_bits, depths + idx, sizeof depth_bits);
  const TileRect rect = coveredTiles(centers[idx], radii[idx], grid);
  uint32_t slot = idx == 0 ? 0 : offsets[idx - 1];
  for (uint32_t y = rect.y0; y < rect.y1; ++y) {
    for (uint32_t x = rect.x0; x < rect.x1; ++x, ++slot) {
      const uint64_t tile = y * grid.x + x;
      keys[slot] = tile << 32 | depth_bits;
      values[slot] = idx;
    }
  }
}

// Stage 4: find each tile's span of the sorted keys.

TINY_HOST_DEVICE void markTileRange(uint32_t idx, uint32_t count, const uint64_t* keys,
                                    Range* ranges) {
  const uint32_t tile = keys[idx] >> 32;
  if (idx == 0 || keys[idx - 1] >> 32 != tile) ranges[tile].begin = idx;
  if (idx + 1 == count || keys[idx + 1] >> 32 != tile) ranges[tile].end = idx + 1;
}

// Stage 5: blend each pixel's splats front to back.

struct Pixel {
  int x, y;
  Vec3 color = {0, 0, 0};
  float transmittance = 1;
  uint32_t last_contributor = 0;
  bool done = false;
};

// `place` is the splat's 1-based place in its tile's range.
TINY_HOST_DEVICE void blendSplat(Pixel& pixel, uint32_t place, const Vec2& center,
                                 const ConicOpacity& conic, const Vec3& color) {
  const float dx = center.x - pixel.x, dy = center.y - pixel.y;
  const float exponent = -0.5f * (conic.xx * dx * dx + conic.yy * dy * dy) - conic.xy * dx * dy;
  if (exponent > 0) return;
  const float alpha = fminf(kMaxAlpha, conic.opacity * expf(exponent));
  if (alpha < kMinAlpha) return;
  const float remaining = pixel.transmittance * (1 - alpha);
  if (remaining < kMinTransmittance) {
    pixel.done = true;
    return;
  }
  pixel.color = pixel.color + alpha * pixel.transmittance * color;
  pixel.transmittance = remaining;
  pixel.last_contributor = place;
}

TINY_HOST_DEVICE void storePixel(const Pixel& pixel, int width, int height, Vec3 background,
                                 float* final_T, uint32_t* n_contrib, float* out_color) {
  const size_t plane = static_cast<size_t>(width) * height;
  const size_t offset = static_cast<size_t>(pixel.y) * width + pixel.x;
  const Vec3 color = pixel.color + pixel.transmittance * background;
  final_T[offset] = pixel.transmittance;
  n_contrib[offset] = pixel.last_contributor;
  out_color[offset] = color.x;
  out_color[plane + offset] = color.y;
  out_color[2 * plane + offset] = color.z;
}

}  // namespace tiny
