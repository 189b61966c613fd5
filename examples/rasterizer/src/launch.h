// Sizing and checking kernel launches, for both CUDA passes.
#pragma once

#include <cuda_runtime.h>

#include <stdexcept>
#include <string>

#include "types.h"

namespace tiny {
namespace gpu {

constexpr int kBlockSize = kTileSize * kTileSize;

namespace {

void check(cudaError_t status, const char* stage) {
  if (status == cudaSuccess) return;
  throw std::runtime_error(std::string("CUDA error in ") + stage + ": " +
                           cudaGetErrorString(status));
}

// Reports a failed launch and, with `debug`, a failure while the stage runs.
void finishStage(const char* stage, cudaStream_t stream, bool debug) {
  check(cudaGetLastError(), stage);
  if (debug) check(cudaStreamSynchronize(stream), stage);
}

unsigned blocksFor(unsigned threads) { return (threads + kBlockSize - 1) / kBlockSize; }

}  // namespace
}  // namespace gpu
}  // namespace tiny
