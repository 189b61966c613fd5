// Plain data types shared by the CPU and CUDA rasterizers.
#pragma once

#include <cstddef>
#include <cstdint>

#ifdef __CUDACC__
#define TINY_HOST_DEVICE __host__ __device__ inline
#else
#define TINY_HOST_DEVICE inline
#endif

// Each CPU stage keeps its own frame in a backtrace, even in an optimised build.
#define TINY_STAGE __attribute__((noinline))

namespace tiny {

constexpr int kTileSize = 16;

struct Vec2 {
  float x, y;
};

struct Vec3 {
  float x, y, z;
};

struct Quat {
  float w, x, y, z;
};

// The inverse of a Gaussian's 2D covariance, and its opacity.
struct ConicOpacity {
  float xx, xy, yy, opacity;
};

// The gradient of the first three members of a ConicOpacity.
struct Conic {
  float xx, xy, yy;
};

// The image's size in tiles.
struct TileGrid {
  uint32_t x, y;
};

// A tile's half-open span of the sorted intersection list.
struct Range {
  uint32_t begin, end;
};

inline TileGrid tileGrid(int width, int height) {
  return {static_cast<uint32_t>((width + kTileSize - 1) / kTileSize),
          static_cast<uint32_t>((height + kTileSize - 1) / kTileSize)};
}

}  // namespace tiny
