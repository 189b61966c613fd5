// The forward pass on each device, over raw pointers to contiguous arrays.
#pragma once

#include "buffers.h"

struct CUstream_st;  // What a cudaStream_t points to.

namespace tiny {

// Fills out_color [3, height, width] and radii [P], and returns the number of intersections of
// Gaussians with tiles. P is the number of Gaussians, D the SH degree and M the SH coefficients per
// Gaussian. Absent inputs are null.
using Forward = int(
    Buffer& geomBuffer, Buffer& binningBuffer, Buffer& imgBuffer, int P, int D, int M,
    const Vec3* background, int width, int height, const Vec3* means3D, const Vec3* shs,
    const Vec3* colors_precomp, const float* opacities, const Vec3* scales, float scale_modifier,
    const Quat* rotations, const float* cov3D_precomp, const float* viewmatrix,
    const float* projmatrix, const Vec3* cam_pos, float tan_fovx, float tan_fovy, bool prefiltered,
    bool guarded, float* out_color, int* radii, CUstream_st* stream, bool debug);

namespace cpu {
// Ignores `stream` and `debug`.
Forward forward;
}  // namespace cpu

namespace gpu {
// With `debug`, waits for each stage and throws std::runtime_error naming the one that failed.
Forward forward;
}  // namespace gpu

}  // namespace tiny
