// Hears torch's allocator get and give back its segments of a GPU's memory, to keep the ShareList.
#pragma once

#include <string_view>

#include "device/share_list.h"
#include "hooks/imports.h"

namespace gdb_torch {

constexpr char kAllocatorsLibrary[] = "libc10_cuda.so";

// CUDA's own functions.
struct SegmentFunctions {
  int (*allocate)(char**, size_t);
  int (*free)(char*);
  int (*find)(const char*, void**, unsigned, uint64_t, void*);
  int (*map)(char*, size_t, size_t, cuda::Allocation, uint64_t);
  int (*set_access)(char*, size_t, const void*, size_t);
  int (*unmap)(char*, size_t);
};

inline SegmentFunctions segment_functions;

inline int allocate_segment(char** start, size_t size) {
  const int status = segment_functions.allocate(start, size);
  if (status) return status;
  share_list.add({*start, size}, false);
  share_list.share_if_eager({*start, size});
  return 0;
}

inline int free_segment(char* start) {
  share_list.remove({start, 1});
  return segment_functions.free(start);
}

inline int map_piece(
    char* start, size_t size, size_t offset, cuda::Allocation piece, uint64_t flags) {
  const int status = segment_functions.map(start, size, offset, piece, flags);
  if (!status && !offset && segment_functions.unmap) share_list.add({start, size}, true);
  return status;
}

inline int open_pieces(char* start, size_t size, const void* access, size_t count) {
  const int status = segment_functions.set_access(start, size, access, count);
  if (!status) share_list.share_if_eager({start, size});
  return status;
}

inline int unmap_pieces(char* start, size_t size) {
  share_list.remove({start, size});
  return segment_functions.unmap(start, size);
}

// For expandable segments, torch looks the driver's functions up as it runs.
inline void* in_place_of(std::string_view name, void* found) {
  const auto swap = [found](auto& theirs, auto* ours) {
    theirs = reinterpret_cast<decltype(ours)>(found);
    return reinterpret_cast<void*>(ours);
  };
  if (!found) return nullptr;
  if (name == "cuMemMap") return swap(segment_functions.map, map_piece);
  if (name == "cuMemSetAccess") return swap(segment_functions.set_access, open_pieces);
  if (name == "cuMemUnmap") return swap(segment_functions.unmap, unmap_pieces);
  return found;
}

inline int find_through_runtime(
    const char* name, void** function, unsigned version, uint64_t flags, void* outcome) {
  const int status = segment_functions.find(name, function, version, flags, outcome);
  if (!status) *function = in_place_of(name, *function);
  return status;
}

inline void* find_in_library(void* library, const char* name) {
  return in_place_of(name, dlsym(library, name));
}

// A function that a preloaded library has replaced is left to that library.
template <typename Function>
bool redirect_allocators(const char* name, Function*& theirs, Function* ours) {
  if (!find_function(theirs, kAllocatorsLibrary, name)) return false;
  const void* global = dlsym(RTLD_DEFAULT, name);
  if (global && global != reinterpret_cast<void*>(theirs)) return false;
  return redirect({kAllocatorsLibrary, name, reinterpret_cast<void*>(ours)});
}

// Memory is listed only if its end will be heard.
inline void listen_to_segments() {
  share_list.is_eager = is_traced();
  if (!redirect_allocators("cudaFree", segment_functions.free, free_segment)) return;
  redirect_allocators("cudaMalloc", segment_functions.allocate, allocate_segment);
  redirect_allocators(
      "cudaGetDriverEntryPointByVersion", segment_functions.find, find_through_runtime);
  redirect({kAllocatorsLibrary, "dlsym", reinterpret_cast<void*>(find_in_library)});
}

}  // namespace gdb_torch
