// Notes the kernels that an extension launches. A write that lands in a margin does not fault, so
// no debugger sees its kernel. An extension that has a CUDA runtime of its own is not heard.
#pragma once

#include <string>

#include "blocks.h"

namespace gdb_torch {

struct Launches {
  size_t count;
  const void* kernel;  // This and the rest are the latest one's.
  Extent grid, block;
};

inline thread_local Launches launches;
inline bool launches_by_handle;  // Before CUDA 13 a kernel is given by its stub's address instead.

inline int noted_launch(
    const void* kernel, Extent grid, Extent block, void** arguments, size_t shared, void* stream) {
  const CheckedCall* call = checked_calls().innermost();
  if (call && call->traits.is_foreign) launches = {launches.count + 1, kernel, grid, block};
  return cuda_launch(kernel, grid, block, arguments, shared, stream);
}

// It covers the libraries that are loaded now.
inline void listen_to_launches() {
  launches_by_handle = find_function(cuda_launch, "libtorch_cuda.so", "__cudaLaunchKernel");
  const char* name = launches_by_handle ? "__cudaLaunchKernel" : "cudaLaunchKernel";
  if (!find_function(cuda_launch, "libtorch_cuda.so", name)) return;
  std::vector<std::string> paths;
  const auto collect = [](dl_phdr_info* file, size_t, void* found) {
    static_cast<std::vector<std::string>*>(found)->push_back(file->dlpi_name);
    return 0;
  };
  dl_iterate_phdr(collect, &paths);
  for (const std::string& path : paths) {
    decltype(cuda_launch) theirs;
    const bool is_extension = path.find("/torch/lib/") == path.npos && !path.empty();
    if (is_extension && find_function(theirs, path.c_str(), name) && theirs == cuda_launch) {
      redirect({path.c_str(), name, reinterpret_cast<void*>(noted_launch)});
    }
  }
}

// It has no name unless the running call has launched exactly one kernel.
inline OnlyKernel only_kernel() {
  const auto [count, kernel, grid, block] = launches;
  OnlyKernel found{nullptr, {grid.x, grid.y, grid.z}, {block.x, block.y, block.z}};
  int (*function_of)(void**, const void*);
  void* function;
  if (count == 1 && launches_by_handle) {
    GDB_TORCH_CUDA("cuKernelGetName", &found.name, kernel);
  } else if (count == 1 && find_function(function_of, "libtorch_cuda.so", "cudaGetFuncBySymbol")) {
    if (!function_of(&function, kernel)) GDB_TORCH_CUDA("cuFuncGetName", &found.name, function);
  }
  return found;
}

}  // namespace gdb_torch
