// The three byte buffers that hold the rasterizer's intermediate state.
//
// The layout is the one tools expect of Inria's rasterizer: each field starts on the next 128-byte
// boundary, and 128 spare bytes follow the last. Members are declared in memory order.
#pragma once

#include "types.h"

namespace tiny {

constexpr size_t kBufferAlignment = 128;

// Stands for stale memory in unguarded mode. As a tile index it points 27 GB past `ranges`.
constexpr int kStaleByte = 0xCD;

// Memory that the caller owns and the forward pass sizes.
class Buffer {
 public:
  virtual ~Buffer() = default;

  // Returns uninitialised memory, aligned to kBufferAlignment.
  virtual char* allocate(size_t bytes) = 0;
};

// Hands out consecutive aligned fields. With a null base it only measures.
class Cursor {
 public:
  explicit Cursor(char* base) : base_(base) {}

  template <typename T>
  T* take(size_t count) {
    const size_t start = (used_ + kBufferAlignment - 1) / kBufferAlignment * kBufferAlignment;
    used_ = start + count * sizeof(T);
    return base_ ? reinterpret_cast<T*>(base_ + start) : nullptr;
  }

  size_t bufferSize() const { return used_ + kBufferAlignment; }

 private:
  char* base_;
  size_t used_ = 0;
};

// Per Gaussian. For a culled Gaussian only tiles_touched and point_offsets are meaningful.
struct GeometryState {
  float* depths;
  bool* clamped;        // Per channel: the SH colour was negative.
  int* internal_radii;  // Keeps its place in the layout; radii go to the output tensor.
  Vec2* means2D;
  float* cov3D;
  ConicOpacity* conic_opacity;
  Vec3* rgb;
  uint32_t* tiles_touched;
  char* scan_scratch;
  uint32_t* point_offsets;  // Inclusive running sum of tiles_touched.

  GeometryState(Cursor& cursor, size_t P, size_t scratch_bytes)
      : depths(cursor.take<float>(P)),
        clamped(cursor.take<bool>(3 * P)),
        internal_radii(cursor.take<int>(P)),
        means2D(cursor.take<Vec2>(P)),
        cov3D(cursor.take<float>(6 * P)),
        conic_opacity(cursor.take<ConicOpacity>(P)),
        rgb(cursor.take<Vec3>(P)),
        tiles_touched(cursor.take<uint32_t>(P)),
        scan_scratch(cursor.take<char>(scratch_bytes)),
        point_offsets(cursor.take<uint32_t>(P)) {}
};

// Per intersection of a Gaussian with a tile.
struct BinningState {
  uint32_t* point_list;
  uint32_t* point_list_unsorted;
  uint64_t* point_list_keys;
  uint64_t* point_list_keys_unsorted;
  char* sort_scratch;

  BinningState(Cursor& cursor, size_t R, size_t scratch_bytes)
      : point_list(cursor.take<uint32_t>(R)),
        point_list_unsorted(cursor.take<uint32_t>(R)),
        point_list_keys(cursor.take<uint64_t>(R)),
        point_list_keys_unsorted(cursor.take<uint64_t>(R)),
        sort_scratch(cursor.take<char>(scratch_bytes)) {}

  // Bytes from the start of the buffer to the end of the four lists.
  size_t listBytes() const { return sort_scratch - reinterpret_cast<char*>(point_list); }
};

// Per pixel.
struct ImageState {
  float* accum_alpha;   // The final transmittance.
  uint32_t* n_contrib;  // 1-based place, in the tile's range, of the last Gaussian blended.
  Range* ranges;        // Only the first entries are used, one per tile.

  ImageState(Cursor& cursor, size_t pixels)
      : accum_alpha(cursor.take<float>(pixels)),
        n_contrib(cursor.take<uint32_t>(pixels)),
        ranges(cursor.take<Range>(pixels)) {}
};

template <typename State, typename... Sizes>
size_t stateBytes(Sizes... sizes) {
  Cursor measure(nullptr);
  static_cast<void>(State(measure, sizes...));
  return measure.bufferSize();
}

// Measures a State, allocates its buffer and lays the State out in it.
template <typename State, typename... Sizes>
State allocateState(Buffer& buffer, Sizes... sizes) {
  Cursor measure(nullptr);
  static_cast<void>(State(measure, sizes...));
  Cursor cursor(buffer.allocate(measure.bufferSize()));
  return State(cursor, sizes...);
}

// Finds a State in the buffer that a forward pass filled.
template <typename State, typename... Sizes>
State locateState(char* buffer, Sizes... sizes) {
  Cursor cursor(buffer);
  return State(cursor, sizes...);
}

// The size of the scan's scratch depends on the device, so it is inferred from the buffer's.
inline GeometryState locateGeometry(char* buffer, size_t bytes, size_t P) {
  return locateState<GeometryState>(buffer, P, bytes - stateBytes<GeometryState>(P, 0));
}

}  // namespace tiny
