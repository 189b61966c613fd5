// Stands in for libcuda.so where there is no GPU. Like the real one, it reserves each device
// address on the host with no access rights, and copies only for a thread that has a context.
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>

namespace {
char* reserved;
char contents[4096];
thread_local int contexts;
thread_local int capture_mode;
int retained;
}  // namespace

extern "C" {
int status;  // What a copy returns.

void* upload(const void* data, size_t size) {
  reserved = static_cast<char*>(mmap(0, 4096, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  std::memcpy(contents, data, size);
  return reserved;
}

int leaks() { return contexts + retained + capture_mode; }

// Stops inside the driver, on behalf of its caller.
void cuLaunchKernel(void (*callback)(void**, long), void** addresses) { callback(addresses, 0); }

int cuMemFree_v2(int* address) { return *address; }  // It crashes on a null pointer.

// A kernel has faulted. The GPU is frozen if that is asked for, and the driver crashes at exit.
int cuCtxSynchronize() {
  std::atexit([] { cuMemFree_v2(nullptr); });
  if (!std::getenv("CUDA_DEVICE_WAITS_ON_EXCEPTION")) return 700;
  std::fprintf(stderr, "%d: device error and CUDA_DEVICE_WAITS_ON_EXCEPTION is set\n", getpid());
  while (true) pause();
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  const int previous = capture_mode;
  capture_mode = *mode;
  *mode = previous;
  return 0;
}

int cuPointerGetAttribute(int* device, int, char*) { return *device = 0; }
int cuDevicePrimaryCtxRetain(void** context, int) { return *context = &retained, ++retained, 0; }
int cuDevicePrimaryCtxRelease_v2(int) { return --retained, 0; }
int cuCtxPushCurrent_v2(void* context) { return context == &retained ? ++contexts, 0 : 1; }
int cuCtxPopCurrent_v2(void**) { return --contexts, 0; }

int cuMemcpyDtoH_v2(void* to, char* from, size_t size) {
  if (!contexts) return 201;
  std::memcpy(to, contents + (from - reserved), size);
  return status;
}
}
