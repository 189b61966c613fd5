// The agent's own kernels, compiled for the host, with as much of CUDA C as they use.
#pragma once

#include <ucontext.h>

#include <algorithm>
#include <cmath>
#include <cstdint>
#include <functional>
#include <string_view>
#include <utility>

#define __device__
#define __global__

struct Index {
  unsigned x, y;
};

inline Index gridDim, blockDim, blockIdx, threadIdx;

// The threads of a warp take turns, and each gives way where it must wait for the others.
class Warp {
 public:
  static constexpr unsigned kSize = 32;

  void run(unsigned first_thread, const std::function<void()>& kernel) {
    kernel_ = &kernel;
    running_ = kSize;
    for (Lane& lane : lanes_) {
      getcontext(&lane.context);
      lane.context.uc_stack = {lane.stack, 0, sizeof lane.stack};
      lane.context.uc_link = &scheduler_;
      makecontext(&lane.context, start_lane, 0);
    }
    for (round_ = 0; running_; ++round_) {
      if (running_ != kSize) std::abort();  // Some have ended while the others wait for them.
      for (unsigned at = 0; at < kSize; ++at) {
        threadIdx.x = first_thread + at;
        swapcontext(&scheduler_, &lanes_[at].context);
      }
    }
  }

  // Gives the value of each of the warp's threads.
  const uint64_t* exchange(uint64_t value) {
    uint64_t* values = values_[round_ % 2];
    values[threadIdx.x % kSize] = value;
    swapcontext(&lanes_[threadIdx.x % kSize].context, &scheduler_);
    return values;
  }

 private:
  struct Lane {
    ucontext_t context;
    char stack[1 << 14];
  };

  static void start_lane();

  const std::function<void()>* kernel_;
  ucontext_t scheduler_;
  Lane lanes_[kSize];
  uint64_t values_[2][kSize];
  unsigned running_, round_;
};

inline Warp warp;

inline void Warp::start_lane() {
  (*warp.kernel_)();
  --warp.running_;
}

inline uint64_t __shfl_xor_sync(unsigned, uint64_t value, unsigned distance) {
  const uint64_t* values = warp.exchange(value);
  return values[threadIdx.x % Warp::kSize ^ distance];
}

inline bool __any_sync(unsigned, bool value) {
  const uint64_t* values = warp.exchange(value);
  return std::count(values, values + Warp::kSize, 1);
}

inline int __ffs(int bits) { return __builtin_ffs(bits); }
inline int __clz(int bits) { return __builtin_clz(bits); }
inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline void __threadfence() {}
inline void __threadfence_system() {}

inline uint64_t atomicAdd(unsigned long long* word, unsigned long long value) {
  return std::exchange(*word, *word + value);
}

inline uint64_t atomicMax(unsigned long long* word, unsigned long long value) {
  return std::exchange(*word, std::max(*word, value));
}

#include "kernels/fingerprint.cu"
#include "kernels/moments.cu"
#include "kernels/screen.cu"
#include "kernels/search.cu"

using Work = std::function<void()>;

struct Shape {
  unsigned columns, rows, threads;
};

// The blocks run backwards, because a GPU promises no order.
inline void run_grid(Shape shape, bool needs_warps, const Work& kernel) {
  gridDim = {shape.columns, shape.rows};
  blockDim = {shape.threads, 1};
  for (unsigned block = shape.columns * shape.rows; block-- > 0;) {
    blockIdx = {block % shape.columns, block / shape.columns};
    for (unsigned thread = 0; thread < shape.threads; thread += needs_warps ? Warp::kSize : 1) {
      threadIdx.x = thread;
      needs_warps ? warp.run(thread, kernel) : kernel();
    }
  }
}

// The arguments are copied now, and the kernel runs later.
template <typename Job>
Work bound(void (*kernel)(Job), Shape shape, void** arguments) {
  const Work thread = std::bind(kernel, *static_cast<Job*>(arguments[0]));
  return [=] { run_grid(shape, false, thread); };
}

template <typename Batch, typename Jobs>
Work bound(void (*kernel)(Batch, Jobs), Shape shape, void** arguments) {
  const Work thread =
      std::bind(kernel, *static_cast<Batch*>(arguments[0]), *static_cast<Jobs*>(arguments[1]));
  return [=] { run_grid(shape, true, thread); };
}

inline Work launch_of(std::string_view name, Shape shape, void** arguments) {
  using namespace gdb_torch;
  if (name == "gdb_torch_search") return bound(gdb_torch_search, shape, arguments);
  if (name == "gdb_torch_search_many") return bound(gdb_torch_search_many, shape, arguments);
  if (name == "gdb_torch_hand_over") return bound(gdb_torch_hand_over, shape, arguments);
  if (name == "gdb_torch_few_fingerprints")
    return bound(gdb_torch_few_fingerprints, shape, arguments);
  if (name == "gdb_torch_many_fingerprints")
    return bound(gdb_torch_many_fingerprints, shape, arguments);
  if (name == "gdb_torch_moments") return bound(gdb_torch_moments, shape, arguments);
  if (name == "gdb_torch_find_indefinite") {
    return bound(gdb_torch_find_indefinite, shape, arguments);
  }
  return bound(gdb_torch_find_non_finite, shape, arguments);
}
