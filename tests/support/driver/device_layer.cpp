// The agent's device layer on its own, for tests/support/driver/device_layer.py. It runs on the
// stand-in driver and on the real one. A device's number is -1 for the host.
#include "device/devices.h"
#include "standby/device_memory.h"

using namespace gdb_torch;

Runtime& gdb_torch::runtime = Runtime::start();
Devices& gdb_torch::devices = runtime.make<Devices>();
ShareList& gdb_torch::share_list = runtime.make<ShareList>();
Log gdb_torch::gdb_torch_log{};  // The runtime's fork handler reads it.
Shares gdb_torch::gdb_torch_shares{};

namespace {

Device& device(int number) { return number < 0 ? devices.host : devices.gpu(number); }

struct PackedSearch {
  char* start;
  Word extent, width;
  Test test;
  Word apart;
  const char* other;
  const Axis* axes;
  Word axis_count;
  Sources sources;
};

}  // namespace

extern "C" {

const char* obstacle() { return devices.obstacle; }
void set_capturing(bool is_capturing) { devices.is_capturing = is_capturing; }

bool is_usable(int number) { return cuda_streams().is_found && device(number).is_usable(); }
size_t page_of(int number) { return device(number).page; }
void wait_for_all(int number) { device(number).wait_for_all(); }
char* allocate(int number, size_t size) { return device(number).allocate(size); }
void give_back(int number, char* start) { device(number).free(start); }
char* map(int number, size_t size) { return device(number).map(size); }

void unmap(int number, char* start, size_t size) {
  device(number).close({start, size});
  device(number).forget({start, size});
}

void fill(int number, char* to, size_t size, uint32_t word) {
  device(number).fill({to, size}, word);
}

void copy(int number, char* to, size_t size, char* from) { device(number).copy({to, size}, from); }

bool read_parts(int number, const Bytes* parts, size_t count, char* to) {
  return device(number).read({parts, parts + count}, to);
}

bool read_gpu(char* from, size_t size, char* to) { return devices.read_gpu({from, size}, to); }

Reduction* start(int number, const PackedSearch* packed, bool waits) {
  const auto& [start, extent, width, test, apart, other, axes, axis_count, sources] = *packed;
  const Search search{start,   extent, width, test, apart, other, {axes, axes + axis_count},
                      &sources};
  Reductions& queue = devices.reductions;
  if (waits) return new Reduction(queue.run(device(number), search));
  return new Reduction(queue.start(device(number), search));
}

void launch() { devices.reductions.launch(); }
bool finish(Reduction* reduction, Waiting waiting) {
  return devices.reductions.finish(*reduction, waiting);
}

const Spot* answer_of(Reduction* reduction) {
  return reduction->has_failed ? nullptr : reduction->found.data();
}

Word note(int number, Word sequence, Need need) {
  return devices.marks.note(number, sequence, need);
}
void limit_run_ahead(bool (*has_failed)()) { devices.marks.limit_run_ahead(has_failed); }

size_t share_as_standby(Word address, int* descriptor) {
  const SharedMemory shared = share_device_memory(address);
  *descriptor = static_cast<int>(shared.descriptor);
  return shared.size;
}

bool copy_as_standby(Word from, size_t size, char* to) {
  return copy_device_memory(from, size, to);
}

}  // extern "C"
