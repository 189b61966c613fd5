// What each stage of the backward pass does for one pixel or one Gaussian. Culling, sorting and the
// cut-offs of blending are piecewise constant, so no gradient flows through them.
#pragma once

#include "gaussian_backward.h"
#include "stages.h"

namespace tiny {

// Stage 1: undo each pixel's blending back to front, and add its share to each splat's gradients.

struct SplatGradients {
  Vec3* centers;  // With respect to normalised device coordinates.
  Conic* conics;
  float* opacities;
  Vec3* colors;
};

struct BlendedPixel {
  int x, y;
  Vec3 dL_dpixel;
  Vec3 behind;          // What the pixel would show with only the splats undone so far.
  float transmittance;  // Of the splats not yet undone.
  uint32_t last_contributor;
};

TINY_HOST_DEVICE BlendedPixel loadPixel(int x, int y, int width, int height, Vec3 background,
                                        const float* final_T, const uint32_t* n_contrib,
                                        const float* dL_dpix) {
  const size_t plane = static_cast<size_t>(width) * height;
  const size_t offset = static_cast<size_t>(y) * width + x;
  const Vec3 dL_dpixel = {dL_dpix[offset], dL_dpix[plane + offset], dL_dpix[2 * plane + offset]};
  return {x, y, dL_dpixel, background, final_T[offset], n_contrib[offset]};
}

// On the device, many pixels add to one splat at once.
TINY_HOST_DEVICE void accumulate(float& total, float value) {
#ifdef __CUDA_ARCH__
  atomicAdd(&total, value);
#else
  total += value;
#endif
}

// Reverses blendSplat for Gaussian `id`. `place` is its 1-based place in its tile's range.
TINY_HOST_DEVICE void blendSplatBackward(BlendedPixel& pixel, uint32_t place, uint32_t id,
                                         const Vec2& center, const ConicOpacity& conic,
                                         const Vec3& color, int width, int height,
                                         const SplatGradients& out) {
  if (place > pixel.last_contributor) return;
  const float dx = center.x - pixel.x, dy = center.y - pixel.y;
  const float exponent = -0.5f * (conic.xx * dx * dx + conic.yy * dy * dy) - conic.xy * dx * dy;
  if (exponent > 0) return;
  const float falloff = expf(exponent);
  const float alpha = fminf(kMaxAlpha, conic.opacity * falloff);
  if (alpha < kMinAlpha) return;

  // This splat and all behind it add transmittance * (behind + alpha * contrast) to the pixel.
  pixel.transmittance /= 1 - alpha;
  const Vec3 contrast = color - pixel.behind;
  pixel.behind = pixel.behind + alpha * contrast;

  const Vec3 dL_dcolor = alpha * pixel.transmittance * pixel.dL_dpixel;
  accumulate(out.colors[id].x, dL_dcolor.x);
  accumulate(out.colors[id].y, dL_dcolor.y);
  accumulate(out.colors[id].z, dL_dcolor.z);
  if (alpha == kMaxAlpha) return;  // A capped alpha depends on nothing.

  const float dL_dalpha = pixel.transmittance * dot(contrast, pixel.dL_dpixel);
  const float dL_dexponent = alpha * dL_dalpha;
  accumulate(out.opacities[id], falloff * dL_dalpha);
  accumulate(out.conics[id].xx, -0.5f * dx * dx * dL_dexponent);
  accumulate(out.conics[id].xy, -dx * dy * dL_dexponent);
  accumulate(out.conics[id].yy, -0.5f * dy * dy * dL_dexponent);
  // One unit of normalised device coordinates is half the image.
  accumulate(out.centers[id].x, -0.5f * width * (conic.xx * dx + conic.xy * dy) * dL_dexponent);
  accumulate(out.centers[id].y, -0.5f * height * (conic.xy * dx + conic.yy * dy) * dL_dexponent);
}

// Stage 2: carry each splat's gradients back to its Gaussian.

// What the forward pass kept. cov3Ds holds the covariances it used, precomputed or not.
struct SavedSplats {
  const int* radii;
  const float* cov3Ds;
  const bool* clamped;
  const ConicOpacity* conic_opacity;
};

struct GaussianGradients {
  Vec3* means;
  float* cov3Ds;
  Vec3* shs;
  Vec3* scales;
  Quat* rotations;
};

// Returns the part of the mean's gradient that comes through the viewing direction.
TINY_HOST_DEVICE Vec3 shadeGaussianBackward(size_t idx, const Gaussians& in, Vec3 eye,
                                            const bool* clamped, Vec3 dL_dcolor, Vec3* dL_dsh) {
  if (clamped[3 * idx]) dL_dcolor.x = 0;
  if (clamped[3 * idx + 1]) dL_dcolor.y = 0;
  if (clamped[3 * idx + 2]) dL_dcolor.z = 0;
  return colorFromSHBackward(in.sh_degree, in.shs + idx * in.sh_count, in.means[idx] - eye,
                             dL_dcolor, dL_dsh + idx * in.sh_count);
}

// Reads only the means, scales, rotations and SH of `in`.
TINY_HOST_DEVICE void preprocessGaussianBackward(size_t idx, const Gaussians& in,
                                                 const Camera& camera, const SavedSplats& saved,
                                                 const SplatGradients& dL_dsplats,
                                                 const GaussianGradients& out) {
  if (saved.radii[idx] <= 0) return;

  const Vec3 mean = in.means[idx];
  const Cov2D dL_dcov2D = inverseBackward(saved.conic_opacity[idx], dL_dsplats.conics[idx]);
  const Vec3 dL_dview = projectCovarianceBackward(
      camera, toView(camera, mean), saved.cov3Ds + 6 * idx, dL_dcov2D, out.cov3Ds + 6 * idx);
  Vec3 dL_dmean =
      toViewBackward(camera, dL_dview) + toNdcBackward(camera, mean, dL_dsplats.centers[idx]);
  if (in.shs) {
    dL_dmean = dL_dmean + shadeGaussianBackward(idx, in, *camera.position, saved.clamped,
                                                dL_dsplats.colors[idx], out.shs);
  }
  out.means[idx] = dL_dmean;

  if (in.scales) {
    Vec3 dL_dscaled;
    covarianceFromScaleRotationBackward(in.scale_modifier * in.scales[idx], in.rotations[idx],
                                        out.cov3Ds + 6 * idx, dL_dscaled, out.rotations[idx]);
    out.scales[idx] = in.scale_modifier * dL_dscaled;
  }
}

}  // namespace tiny
