// What kernels/moments.cu takes and gives. gdb_torch/analysis/gpu_moments.py launches it.
#pragma once

#include "abi/words.h"

namespace gdb_torch {

constexpr int kMostMomentAxes = 8;
constexpr int kMostEdges = 11;

enum class Stored : Word {
  kFloat64,
  kFloat32,
  kFloat16,
  kBfloat16,
  kInt64,  // This and the rest are integers.
  kInt32,
  kInt16,
  kInt8,
  kUint8,
};

struct MomentAxis {
  Word size;
  Word stride;  // In memory, in elements.
  Word step;    // In row-major order.
};

// Of the elements that one thread has read. All but the next line cover only the finite ones.
struct Moments {
  Word nan, posinf, neginf, first_bad;  // The last is in row-major order, or has all bits set.
  Word count, zeros;
  double low, high;
  int64_t low_integer, high_integer;
  double sum, squares;     // Of the deviations from the centre.
  Word above[kMostEdges];  // How many are at least as great as each edge.
};

struct MomentsJob {
  Moments* results;  // One for each thread.
  const void* start;
  Word count;
  Stored stored;
  Word axis_count;
  MomentAxis axes[kMostMomentAxes];  // The shortest stride comes first.
  double centre;
  double edges[kMostEdges];
};

}  // namespace gdb_torch
