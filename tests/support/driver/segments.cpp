// Stands in for the allocator in torch's libc10_cuda.so. CUDA's runtime is in the driver's
// stand-in.
#include "c10_cuda.cpp"

#include "device/driver.h"

using namespace gdb_torch::cuda;

extern "C" {

int cudaMalloc(char** start, size_t size);
int cudaFree(char* start);
int cudaGetDriverEntryPointByVersion(const char*, void**, unsigned, uint64_t, void*);

char* new_segment(size_t size) {
  char* start = nullptr;
  cudaMalloc(&start, size);
  return start;
}

void free_segment(char* start) { cudaFree(start); }

}  // extern "C"

// torch looks all of them up when it first needs one.
struct DriversFunctions {
  int (*map)(char*, size_t, size_t, Allocation, uint64_t);
  int (*set_access)(char*, size_t, const Access*, size_t);
  int (*unmap)(char*, size_t);

  DriversFunctions() {
    find(map, "cuMemMap");
    find(set_access, "cuMemSetAccess");
    find(unmap, "cuMemUnmap");
  }

  template <typename Function>
  static void find(Function& function, const char* name) {
    cudaGetDriverEntryPointByVersion(name, reinterpret_cast<void**>(&function), 12000, 0, nullptr);
  }
};

static const DriversFunctions& functions() {
  static const DriversFunctions found;
  return found;
}

extern "C" void map_piece(char* start, size_t size) {
  const Access access;
  functions().map(start, size, 0, 0, 0);
  functions().set_access(start, size, &access, 1);
}

extern "C" void unmap_piece(char* start, size_t size) { functions().unmap(start, size); }
