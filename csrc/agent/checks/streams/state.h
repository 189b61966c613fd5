// All that the stream check keeps, and how it judges one access.
#pragma once

#include <unordered_set>

#include "checks/streams/habits.h"
#include "checks/streams/shadows.h"
#include "core/checked_calls.h"
#include "core/report.h"
#include "hooks/launches.h"

namespace gdb_torch::streams {

// Asks CUDA's runtime, as that which torch is linked with.
inline bool is_blocking(void* stream) {
  int (*get_flags)(void*, unsigned*) = nullptr;
  unsigned flags = cuda::kNonBlocking;
  if (stream && find_function(get_flags, "libtorch_cuda.so", "cudaStreamGetFlags")) {
    get_flags(stream, &flags);
  }
  return !(flags & cuda::kNonBlocking);
}

// Hold its lock for every use. An allocator may call in with its own lock held, so nothing here may
// make or free a tensor.
class State final : public Part {
 public:
  Counts& counts = shared_counts();
  std::atomic<Time> now{1};
  Clocks clocks;
  Shadows on_gpus, on_host;
  std::atomic<bool> has_any_on_host{false};
  std::unordered_set<size_t> unfinished;  // The numbers of collectives that nothing has waited for.
  size_t latest_finished = 0;
  const Race* early_array = nullptr;

  State() : Part(Level::kDevice) {}

  Stream& stream(void* handle, int device) {
    Stream* known = clocks.find(handle, device);
    // To ask about a stream that is being captured would spoil the capture.
    return known ? *known
                 : clocks.add(handle, device, !devices.is_capturing && is_blocking(handle));
  }

  Stream& current_stream(int device) {
    const c10::Stream current = cuda_streams().current(device);
    Stream& found = stream(cuda_streams().handle(&current), device);
    found.id = current.id();
    found.device = device;
    return found;
  }

  // All that the work which the stream gets now will come after.
  Clock known_to(const Stream& stream) const {
    Clock known = stream.clock;
    known.raise(clocks.of_program);
    return known;
  }

  bool is_over(const Access& access) const {
    if (access.actor == Actor::kStream) return access.time <= clocks.of_program.of(access.number);
    // What a collective only sends has gone by the time that a later one has its answer.
    return !unfinished.count(access.number) ||
        (!access.is_write && latest_finished > access.number);
  }

  // The access that `later` is in a race with, or null. `known` is what that comes after, apart
  // from what the program has waited for by now, if `is_up_to_date`.
  const Access* rival_of(
      const Access& later, const Shadow& shadow, const Clock& known, bool is_up_to_date) {
    for (const Access& earlier : shadow.accesses) {
      if (earlier.is_by_same_actor(later) || !(earlier.is_write || later.is_write)) continue;
      if (earlier.time >= later.time) continue;
      const bool is_on_stream = earlier.actor == Actor::kStream;
      if ((is_up_to_date || !is_on_stream) && is_over(earlier)) continue;
      if (is_on_stream && earlier.time <= known.of(earlier.number)) continue;
      // A storage that is resized to nothing and back is still the same, and begins with a write.
      const bool may_be_reuse = is_on_stream && (earlier.is_of_freed || later.is_write);
      if (may_be_reuse && earlier.time <= clocks.of_torch.of(earlier.number)) continue;
      if (!earlier.footprint.meets(later.footprint)) continue;
      const char* doubt = reason_to_doubt(earlier, later, shadow);
      if (!doubt) return &earlier;
      counts.skip(doubt);
    }
    return nullptr;
  }

  Race race_of(const Access& earlier, const Access& later, const Operand& operand) const {
    Race race{use_of(earlier), use_of(later), operand.view, operand.device->is_gpu()};
    race.argument = operand.argument;
    race.first_use = earlier.first_use;
    race.is_reuse = earlier.is_of_freed;
    race.is_supposed = earlier.is_supposed;
    return race;
  }

 private:
  static bool is_foreign(const Stream& stream) {
    const Word address = reinterpret_cast<Word>(stream.handle);
    return address >> 32 && static_cast<Word>(stream.id) == address;
  }

  const char* reason_to_doubt(const Access& earlier, const Access& later, const Shadow& shadow) {
    const auto is_surely_met = [](const Access& one, const Access& other) {
      return !one.is_partial || (!other.is_partial && other.footprint.covers(one.footprint));
    };
    if (!is_surely_met(earlier, later) || !is_surely_met(later, earlier)) {
      return "pairs of calls that may each use other elements of one tensor";
    }
    for (const Access* each : {&earlier, &later}) {
      if (each->actor == Actor::kStream && is_foreign(clocks.streams[each->number])) {
        return "uses on a stream of another library's, whose waits cannot be seen";
      }
    }
    if (!shadow.is_lent || earlier.actor != Actor::kStream) return nullptr;
    const Stream& stream = clocks.streams[earlier.number];
    return devices.gpu(stream.device).is_idle(stream.handle)
        ? "uses of tensors that another library has, and may have waited for"
        : nullptr;
  }

  MemoryUse use_of(const Access& access) const {
    MemoryUse use{access.event, access.signature, access.actor, access.is_write};
    use.is_collective = access.is_collective;
    if (access.actor != Actor::kStream) return use;
    const Stream& stream = clocks.streams[access.number];
    use.stream = reinterpret_cast<Word>(stream.handle);
    use.stream_id = stream.id;
    if (access.stray_kernel) {
      const char* name = name_of_kernel(access.stray_kernel);
      use.kernel = name ? name : "";
    }
    return use;
  }
};

inline State& state = runtime.make<State>();

[[noreturn]] inline void stop_for(const Race& race) {
  gdb_torch_race = kept_safe(race);
  stop_program("stream");
}

// The launches of an extension's call on one stream.
struct Launch {
  Stream* stream;
  const void* kernel;  // The first.
  Time first, last;
  Clock known;  // What the first comes after.
};

// What the hooks have heard inside one call.
struct Running {
  Habits habits;
  Time began;
  Stream* latest_record;  // The stream on which it has last recorded an event, or null.
  Time recorded_at;       // When it began to record on that one.
  bool has_inner_work;
  std::vector<WeakStorage>
      storages;  // Those of its inputs, which TorchScript frees before it ends.
  std::vector<Launch> launches;
  std::vector<std::pair<const void*, Stream*>> pinned;  // What it has had a stream copy.
};

inline Running* innermost_running() {
  const CheckedCall* call = own_log ? checked_calls().innermost() : nullptr;
  return call ? &state_of<Running>(*call) : nullptr;
}

}  // namespace gdb_torch::streams
