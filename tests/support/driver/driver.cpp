// Stands in for libcuda.so where there is no GPU. It has two GPUs.
//
// Like the real one, it reserves each device address on the host with no access rights, works only
// for a thread that has a context, and refuses a bad address. A stream runs only when someone waits
// for it, or when a test lets it. A test can make any function fail.
#include <fcntl.h>
#include <sys/mman.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <deque>
#include <map>
#include <mutex>
#include <set>
#include <string>
#include <vector>

#include "device/driver.h"
#include "kernels.h"

using namespace gdb_torch::cuda;

namespace {

constexpr int kInvalidValue = 1, kInvalidContext = 201, kIllegalAddress = 700;
constexpr int kGpus = 2;
constexpr size_t kPage = 4096, kGranule = 1 << 16;

struct Range {
  size_t size;
  int device;
  bool is_mapped;  // Whether it came from cuMemMap.
  bool has_access;
  off_t place;  // In the file of contents.
};

// What a handle or a descriptor holds. A process that opens it gets a copy of the memory.
struct Exported {
  int pid, file;
  off_t place;
  size_t size;
};

struct Failure {
  int successes_left, status;
};

std::recursive_mutex changing;
const int contents = memfd_create("device memory", MFD_CLOEXEC);
std::map<const char*, Range> ranges;
std::set<const char*> reserved, pinned;
std::map<std::pair<int, Stream>, std::deque<Work>> streams;
std::set<Stream> captured;
std::vector<std::deque<Work>> graphs;  // The last one is that of the latest capture.
std::map<std::string, Failure> failures;
std::map<std::string, int> counts;
int primary_contexts[kGpus] = {0, 1};  // A context is the address of its GPU's number.
int retained, held_allocations;
uintptr_t last_stream = 1 << 20;
bool has_faulted;
const Range* last_retained;
std::string imported;  // The pieces that are to be mapped, one after another.
thread_local std::vector<Context> contexts;
thread_local int capture_mode;

int current_device() { return *static_cast<int*>(contexts.back()); }

int status_of_call(const char* name, bool needs_context) {
  ++counts[name];
  const auto failure = failures.find(name);
  if (failure != failures.end() && failure->second.successes_left-- <= 0) {
    return failure->second.status;
  }
  return needs_context && contexts.empty() ? kInvalidContext : 0;
}

#define BEGIN(needs_context)                                   \
  const std::lock_guard<std::recursive_mutex> guard(changing); \
  if (const int status = status_of_call(__func__, needs_context)) return status
constexpr bool kInContext = true, kAnywhere = false;

char* reserve(size_t size) {
  return static_cast<char*>(mmap(nullptr, size, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
}

// The range that has all of these bytes, or null.
const std::pair<const char* const, Range>* range_of(Address address, size_t size = 1) {
  const char* start = static_cast<const char*>(address);
  auto found = ranges.upper_bound(start);
  if (found == ranges.begin()) return nullptr;
  --found;
  const bool has_all = start + size <= found->first + found->second.size;
  return has_all && found->second.has_access ? &*found : nullptr;
}

// Memory is there only while the GPU works. Otherwise a debugger reads zeros in its place.
void show(const char* start, const Range& range, bool is_shown) {
  void* address = const_cast<char*>(start);
  if (is_shown) {
    mmap(
        address, range.size, PROT_READ | PROT_WRITE, MAP_FIXED | MAP_SHARED, contents, range.place);
  } else {
    mmap(address, range.size, PROT_NONE, MAP_FIXED | MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  }
}

void show_all(bool is_shown) {
  for (const auto& [start, range] : ranges) {
    if (range.has_access) show(start, range, is_shown);
  }
}

Range& add_range(const char* start, size_t size) {
  const off_t place = lseek(contents, 0, SEEK_END);
  if (ftruncate(contents, place + (size / kPage + 1) * kPage)) std::abort();
  return ranges[start] = {size, 0, false, true, place};
}

// The default stream is each GPU's own.
std::deque<Work>& queue_of(Stream stream) {
  return streams[{stream ? 0 : current_device(), stream}];
}

void run(std::deque<Work>& queue, size_t count = SIZE_MAX) {
  if (queue.empty()) return;
  show_all(true);
  for (; count && !queue.empty(); --count) {
    queue.front()();
    queue.pop_front();
  }
  show_all(false);
}

int enqueue(Stream stream, Work work) {
  (captured.count(stream) ? graphs.back() : queue_of(stream)).push_back(std::move(work));
  return 0;
}

Exported exported(const Range& range) { return {getpid(), contents, range.place, range.size}; }

std::string content_of(const Exported& memory) {
  const std::string path =
      "/proc/" + std::to_string(memory.pid) + "/fd/" + std::to_string(memory.file);
  std::string content(memory.size, 0);
  const int file = open(path.c_str(), O_RDONLY);
  if (pread(file, content.data(), memory.size, memory.place) < 0) std::abort();
  close(file);
  return content;
}

void write_to(const Range& range, const void* data) {
  if (pwrite(contents, data, range.size, range.place) < 0) std::abort();
}

template <typename Value>
int give(Value* place, std::common_type_t<Value> value) {
  *place = value;
  return 0;
}

}  // namespace

extern "C" {

// What a test can do.

void fail(const char* function, int successes_first, int status) {
  failures[function] = {successes_first, status};
}

void mend() { failures.clear(); }
void fault() { has_faulted = true; }
int crash(int* null) { return *null; }
int calls_of(const char* function) { return counts[function]; }
int leaks() { return contexts.size() + retained + capture_mode; }
int memory_held() { return ranges.size() + reserved.size() + held_allocations; }
size_t queued(Stream stream) { return queue_of(stream).size(); }

// Returns the graph's number.
int capture(Stream stream) {
  captured.insert(stream);
  graphs.emplace_back();
  return graphs.size() - 1;
}

void end_capture(Stream stream) { captured.erase(stream); }

void replay(int graph, Stream stream) {
  for (const Work& work : graphs[graph]) enqueue(stream, work);
}

void let_run(Stream stream, size_t count) {
  const std::lock_guard<std::recursive_mutex> guard(changing);
  run(queue_of(stream), count);
}

// As torch does when it first uses a GPU. With -1, the thread has no context.
void set_device(int device) {
  contexts.clear();
  if (device >= 0) contexts.push_back(&primary_contexts[device]);
}

char* upload(const void* data, size_t size) {
  const std::lock_guard<std::recursive_mutex> guard(changing);
  char* start = reserve(size);
  const Range& range = add_range(start, size);
  show(start, range, true);
  std::memcpy(start, data, size);
  show(start, range, false);
  return start;
}

// Stops inside the driver, on behalf of its caller.
void call_back(void (*callback)(void**, long), void** addresses) { callback(addresses, 0); }

// Devices and contexts.

int cuInit(unsigned) { return 0; }

int cuDeviceGetByPCIBusId(int* device, const char* text) { return give(device, text[6] - '0'); }

int cuCtxSetCurrent(Context context) {
  contexts = {context};
  return 0;
}

int cuDeviceGetCount(int* count) {
  BEGIN(kAnywhere);
  return give(count, kGpus);
}

int cuDeviceCanAccessPeer(int* has_access, int, int) {
  BEGIN(kAnywhere);
  return give(has_access, 1);
}

int cuDeviceGetPCIBusId(char* text, int size, int device) {
  BEGIN(kAnywhere);
  std::snprintf(text, size, "0000:0%d:00.0", device);
  return 0;
}

int cuDevicePrimaryCtxRetain(Context* context, int device) {
  BEGIN(kAnywhere);
  ++retained;
  return give(context, &primary_contexts[device]);
}

int cuDevicePrimaryCtxRelease_v2(int) {
  BEGIN(kAnywhere);
  --retained;
  return 0;
}

int cuCtxGetCurrent(Context* context) {
  BEGIN(kAnywhere);
  return give(context, contexts.empty() ? nullptr : contexts.back());
}

int cuCtxGetDevice(int* device) {
  BEGIN(kInContext);
  return give(device, current_device());
}

int cuCtxPushCurrent_v2(Context context) {
  BEGIN(kAnywhere);
  if (context != &primary_contexts[0] && context != &primary_contexts[1]) return kInvalidValue;
  contexts.push_back(context);
  return 0;
}

int cuCtxPopCurrent_v2(Context* context) {
  BEGIN(kInContext);
  *context = contexts.back();
  contexts.pop_back();
  return 0;
}

// After a fault the GPU is frozen if that is asked for, and the driver crashes at exit.
int cuCtxSynchronize() {
  if (has_faulted) {
    std::atexit([] { crash(nullptr); });
    if (!std::getenv("CUDA_DEVICE_WAITS_ON_EXCEPTION")) return kIllegalAddress;
    std::fprintf(stderr, "%d: device error and CUDA_DEVICE_WAITS_ON_EXCEPTION is set\n", getpid());
    while (true) pause();
  }
  BEGIN(kInContext);
  for (auto& [_, queue] : streams) run(queue);
  return 0;
}

// Streams and events.

int cuStreamCreate(Stream* stream, unsigned) {
  BEGIN(kInContext);
  return give(stream, reinterpret_cast<Stream>(++last_stream));
}

int cuStreamDestroy_v2(Stream) {
  BEGIN(kInContext);
  return 0;
}

int cuStreamIsCapturing(Stream stream, int* is_captured) {
  BEGIN(!stream);
  return give(is_captured, captured.count(stream));
}

int cuThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return 0;
}

int cuStreamQuery(Stream stream) {
  BEGIN(!stream);
  return queue_of(stream).empty() ? 0 : kNotReady;
}

int cuStreamSynchronize(Stream stream) {
  BEGIN(!stream);
  run(queue_of(stream));
  return 0;
}

int cuStreamWriteValue64_v2(Stream stream, uint64_t* word, uint64_t value, unsigned) {
  BEGIN(kInContext);
  return enqueue(stream, [=] { *word = value; });
}

// An event is the stream that it was last recorded on.
int cuEventCreate(Stream** event, unsigned) {
  BEGIN(kInContext);
  return give(event, new Stream());
}

int cuEventRecord(Stream* event, Stream stream) {
  BEGIN(kInContext);
  return give(event, stream);
}

int cuEventSynchronize(Stream* event) {
  BEGIN(kInContext);
  run(queue_of(*event));
  return 0;
}

// Memory. What is new is not zero.

int cuMemAlloc_v2(char** start, size_t size) {
  BEGIN(kInContext);
  *start = upload(std::string(size, '\x5a').data(), size);
  ranges[*start].device = current_device();
  return 0;
}

int cuMemFree_v2(char* start) {
  BEGIN(kInContext);
  for (auto& [_, queue] : streams) run(queue);
  munmap(start, ranges.at(start).size);
  ranges.erase(start);
  return 0;
}

int cuMemHostAlloc(void** start, size_t size, unsigned) {
  BEGIN(kInContext);
  return give(start, std::memset(std::malloc(size), 0x5a, size));
}

int cuMemHostRegister_v2(char* start, size_t size, unsigned) {
  BEGIN(kInContext);
  for (size_t at = 0; at < size; at += kPage) pinned.insert(start + at);
  return 0;
}

int cuMemHostGetDevicePointer_v2(char** address, char* own, unsigned) {
  BEGIN(kInContext);
  const char* page = own - reinterpret_cast<uintptr_t>(own) % kPage;
  return pinned.count(page) ? give(address, own) : kInvalidValue;
}

// The host's bytes are taken at once.
int cuMemcpyAsync(char* to, const char* from, size_t size, Stream stream) {
  BEGIN(kInContext);
  if (!range_of(to, size)) return kInvalidValue;
  if (!range_of(from)) {
    return enqueue(stream, [=, bytes = std::string(from, size)] { bytes.copy(to, size); });
  }
  if (!range_of(from, size)) return kInvalidValue;
  return enqueue(stream, [=] { std::memcpy(to, from, size); });
}

// It waits, as a copy to memory that is not pinned does.
int cuMemcpyDtoHAsync_v2(char* to, const char* from, size_t size, Stream stream) {
  BEGIN(kInContext);
  if (!range_of(from, size)) return kInvalidValue;
  enqueue(stream, [=] { std::memcpy(to, from, size); });
  run(queue_of(stream));
  return 0;
}

int cuMemcpyDtoH_v2(char* to, const char* from, size_t size) {
  BEGIN(kInContext);
  return cuMemcpyDtoHAsync_v2(to, from, size, nullptr);
}

int cuMemsetD32Async(uint32_t* to, unsigned word, size_t count, Stream stream) {
  BEGIN(kInContext);
  if (reinterpret_cast<uintptr_t>(to) % 4 || !range_of(to, 4 * count)) return kInvalidValue;
  return enqueue(stream, [=] { std::fill_n(to, count, word); });
}

// Memory that is mapped piece by piece.

int cuMemGetAllocationGranularity(size_t* size, const AllocationProperties*, int) {
  BEGIN(kAnywhere);
  return give(size, kGranule);
}

int cuMemAddressReserve(char** start, size_t size, size_t, Address, uint64_t) {
  BEGIN(kAnywhere);
  return give(start, const_cast<char*>(*reserved.insert(reserve(size)).first));
}

int cuMemAddressFree(char* start, size_t size) {
  BEGIN(kAnywhere);
  return reserved.erase(start) ? munmap(start, size) : kInvalidValue;
}

// An allocation is its GPU's number.
int cuMemCreate(Allocation* memory, size_t size, const AllocationProperties* properties, uint64_t) {
  BEGIN(kAnywhere);
  if (size % kGranule) return kInvalidValue;
  ++held_allocations;
  return give(memory, properties->location.device);
}

int cuMemRelease(Allocation) {
  BEGIN(kAnywhere);
  --held_allocations;
  return 0;
}

int cuMemMap(char* start, size_t size, size_t, Allocation memory, uint64_t) {
  BEGIN(kAnywhere);
  if (!imported.empty()) return 0;
  Range& range = add_range(start, size);
  range.device = memory;
  range.is_mapped = true;
  range.has_access = false;
  return 0;
}

int cuMemSetAccess(char* start, size_t size, const Access* access, size_t count) {
  BEGIN(kAnywhere);
  if (!imported.empty()) write_to(add_range(start, size), std::exchange(imported, {}).data());
  Range& range = ranges.at(start);
  for (size_t at = 0; at < count; ++at) {
    range.has_access |= access[at].location.device == range.device;
  }
  return 0;
}

int cuMemUnmap(char* start, size_t) {
  BEGIN(kAnywhere);
  return ranges.erase(start) ? 0 : kInvalidValue;
}

// Finding memory, and sharing it.

int cuPointerGetAttribute(void* value, int attribute, Address address) {
  BEGIN(kAnywhere);
  const auto* found = range_of(address);
  if (!found) return kInvalidValue;
  const Range& range = found->second;
  if (attribute == kDeviceOfPointer) return give(static_cast<int*>(value), range.device);
  Context context = range.is_mapped ? nullptr : &primary_contexts[range.device];
  return give(static_cast<Context*>(value), context);
}

int cuMemGetAddressRange_v2(Address* start, size_t* size, Address address) {
  BEGIN(kInContext);
  const auto* found = range_of(address);
  if (!found) return kInvalidValue;
  *size = found->second.size;
  return give(start, found->first);
}

int cuIpcGetMemHandle(IpcHandle* handle, Address start) {
  BEGIN(kInContext);
  if (range_of(start)->second.is_mapped) return kInvalidValue;
  return give(reinterpret_cast<Exported*>(handle), exported(range_of(start)->second));
}

int cuIpcOpenMemHandle_v2(char** start, IpcHandle handle, unsigned) {
  BEGIN(kInContext);
  const std::string content = content_of(*reinterpret_cast<Exported*>(&handle));
  return give(start, upload(content.data(), content.size()));
}

int cuIpcCloseMemHandle(char* start) { return cuMemFree_v2(start); }

int cuMemRetainAllocationHandle(Allocation* memory, Address address) {
  BEGIN(kAnywhere);
  const Range& range = range_of(address)->second;
  if (!range.is_mapped) return kInvalidValue;
  ++held_allocations;
  last_retained = &range;
  return give(memory, range.device);
}

int cuMemExportToShareableHandle(int* descriptor, Allocation, int, uint64_t) {
  BEGIN(kAnywhere);
  const Exported memory = exported(*last_retained);
  *descriptor = memfd_create("allocation", 0);
  return write(*descriptor, &memory, sizeof memory) < 0 ? kInvalidValue : 0;
}

int cuMemImportFromShareableHandle(Allocation* allocation, intptr_t descriptor, int) {
  BEGIN(kAnywhere);
  Exported memory{};
  if (pread(descriptor, &memory, sizeof memory, 0) < 0) return kInvalidValue;
  imported += content_of(memory);
  ++held_allocations;
  return give(allocation, 0);
}

// CUDA's runtime, as far as torch's allocator uses it.

int cudaMalloc(char** start, size_t size) { return cuMemAlloc_v2(start, size); }
int cudaFree(char* start) { return cuMemFree_v2(start); }

int cudaGetDriverEntryPointByVersion(const char* name, void** function, unsigned, uint64_t, void*) {
  return gdb_torch::find_function(*function, "libcuda.so.1", name) ? 0 : kNotFound;
}

// Kernels. A module is its text. A function, and a kernel's handle, is its name.

int cuModuleLoadData(std::string** module, const char* text) {
  BEGIN(kInContext);
  return give(module, new std::string(text));
}

int cuModuleGetFunction(const char** function, const std::string* module, const char* name) {
  BEGIN(kInContext);
  const bool has_it = module->find(".entry " + std::string(name) + "(") != std::string::npos;
  return has_it ? give(function, strdup(name)) : kNotFound;
}

int cuKernelGetFunction(const char** function, const char* kernel) {
  BEGIN(kInContext);
  return give(function, kernel);
}

int cuKernelGetName(const char** name, const char* kernel) {
  BEGIN(kAnywhere);
  return give(name, kernel);
}

int cuFuncGetName(const char** name, const char* function) {
  BEGIN(kAnywhere);
  return give(name, function);
}

int cuFuncGetAttribute(int* value, int attribute, const char*) {
  BEGIN(kAnywhere);
  if (attribute == kRegistersOfFunction) return give(value, 32);
  return give(value, attribute == kMostThreadsOfFunction ? 1024 : 48 << 10);
}

int cuLaunchKernel(
    const char* function, unsigned columns, unsigned rows, unsigned, unsigned threads, unsigned,
    unsigned, unsigned, Stream stream, void** arguments, void**) {
  BEGIN(kInContext);
  if (!columns || !rows || threads > 1024) return kInvalidValue;
  return enqueue(stream, launch_of(function, {columns, rows, threads}, arguments));
}

}  // extern "C"
