// The backward pass on each device, over raw pointers to contiguous arrays.
#pragma once

#include "buffers.h"

struct CUstream_st;  // What a cudaStream_t points to.

namespace tiny {

// Carries dL_dpix [3, height, width], the gradient of a loss L with respect to the image, back to
// the Gaussians. The inputs, radii and buffers are those of a forward call, and R is its result.
//
// The other dL_d* arrays have a row per Gaussian and must start as zeros, which culled Gaussians
// keep. dL_dmean2D is with respect to normalised device coordinates, and its z stays 0.
using Backward = void(
    char* geomBuffer, size_t geom_bytes, char* binningBuffer, char* imgBuffer, int P, int D, int M,
    int R, const Vec3* background, int width, int height, const Vec3* means3D, const Vec3* shs,
    const Vec3* colors_precomp, const Vec3* scales, float scale_modifier, const Quat* rotations,
    const float* cov3D_precomp, const float* viewmatrix, const float* projmatrix,
    const Vec3* cam_pos, float tan_fovx, float tan_fovy, const int* radii, const float* dL_dpix,
    Vec3* dL_dmean2D, Conic* dL_dconic, float* dL_dopacity, Vec3* dL_dcolor, Vec3* dL_dmean3D,
    float* dL_dcov3D, Vec3* dL_dsh, Vec3* dL_dscale, Quat* dL_drot, CUstream_st* stream,
    bool debug);

namespace cpu {
// Ignores `stream` and `debug`.
Backward backward;
}  // namespace cpu

namespace gpu {
// With `debug`, waits for each stage and throws std::runtime_error naming the one that failed.
Backward backward;
}  // namespace gpu

}  // namespace tiny
