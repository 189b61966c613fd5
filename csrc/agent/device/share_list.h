// Lists the program's allocations on GPUs, with their handles. A debugger that has stopped in a
// kernel cannot call the driver, so the handles are made beforehand.
//
// The program may be stopped at any instruction. So an entry gets its size last, and loses it
// before its memory is freed.
#pragma once

#include <fcntl.h>
#include <sys/resource.h>
#include <unistd.h>

#include <algorithm>
#include <chrono>
#include <map>

#include "core/runtime.h"
#include "device/sharing.h"

namespace gdb_torch {

class ShareList final : public Part {
 public:
  // Whether a handle is made as soon as its memory is there, which takes up to 2 ms.
  std::atomic<bool> is_eager{false};

  ShareList() : Part(Level::kDevice) {}

  void add(Bytes memory, bool is_mapped) {
    if (memory.size < kSmallest) return;
    const Locked locked(lock);
    remove(memory);
    Shares& all = gdb_torch_shares;
    if (!all.entries) all.entries = map_array<SharedMemory>(kMostEntries);
    if (unused_.empty() && all.count == kMostEntries) return;
    if (unused_.empty()) unused_.push_back(all.entries + all.count++);
    SharedMemory* entry = unused_.back();
    unused_.pop_back();
    publish(*entry, {reinterpret_cast<Word>(memory.start), memory.size, kNoDescriptor, {}, {}});
    listed_[memory.start] = {entry, is_mapped};
  }

  // Call this in the thread that has made the memory, once the GPU has access to it.
  void share_if_eager(Bytes memory) {
    if (!is_eager) return;
    const Locked locked(lock);
    for (auto at = first_in(memory); is_in(at, memory); ++at) share(at->first, at->second);
  }

  // Call this before the memory is freed.
  void remove(Bytes memory) {
    const Locked locked(lock);
    for (auto at = first_in(memory); is_in(at, memory); at = listed_.erase(at)) {
      SharedMemory& entry = *at->second.entry;
      const auto descriptor = static_cast<int>(entry.descriptor);
      publish(entry, kNotShared);
      if (descriptor != kNoDescriptor) close(descriptor);
      unused_.push_back(&entry);
    }
  }

  // The program has failed, and one of its threads may be stuck with the lock.
  void share_all() {
    const auto deadline = std::chrono::steady_clock::now() + std::chrono::seconds(1);
    const std::unique_lock<Lock> locked(lock, std::try_to_lock);
    if (!locked) return;
    for (const auto& each : listed_) {
      if (std::chrono::steady_clock::now() > deadline) return;
      in_context_of(each.first, [&] { return share(each.first, each.second); });
    }
  }

  // The child's descriptors would keep memory that the parent has freed.
  void after_fork_in_child() override {
    Shares& all = gdb_torch_shares;
    for (SharedMemory* entry = all.entries; entry != all.entries + all.count; ++entry) {
      if (entry->size && entry->descriptor != kNoDescriptor) {
        close(static_cast<int>(entry->descriptor));
      }
      publish(*entry, kNotShared);
    }
  }

 private:
  static constexpr size_t kSmallest = 2 << 20;  // The driver packs smaller ones together.
  static constexpr size_t kMostEntries = 1 << 14;

  struct Listed {
    SharedMemory* entry;
    bool is_mapped;
  };
  using Map = std::map<char*, Listed>;

  Map::iterator first_in(Bytes memory) {
    const auto after = listed_.upper_bound(memory.start);
    if (after == listed_.begin()) return after;
    const auto before = std::prev(after);
    return before->first + before->second.entry->size > memory.start ? before : after;
  }

  bool is_in(Map::iterator at, Bytes memory) const {
    return at != listed_.end() && at->first < memory.start + memory.size;
  }

  static void publish(SharedMemory& entry, SharedMemory content) {
    const Word size = std::exchange(content.size, 0);
    entry.size = 0;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    entry = content;
    std::atomic_signal_fence(std::memory_order_seq_cst);
    entry.size = size;
  }

  // A kind of memory that the driver has once refused to share is not offered again.
  bool share(char* start, Listed listed) {
    SharedMemory& entry = *listed.entry;
    if (entry.bus_id[0] || is_refused_[listed.is_mapped]) return false;
    SharedMemory shared = share_allocation(start, listed.is_mapped);
    is_refused_[listed.is_mapped] = !shared.size;
    if (shared.descriptor != kNoDescriptor) {
      shared.descriptor = moved_out_of_the_way(static_cast<int>(shared.descriptor));
      if (shared.descriptor == kNoDescriptor) return false;
    }
    if (shared.start != entry.start || shared.size < entry.size) {
      if (shared.descriptor != kNoDescriptor) close(static_cast<int>(shared.descriptor));
      return false;
    }
    publish(entry, shared);
    return true;
  }

  // There may be thousands, and the program must not run out of its own. A descriptor stays valid
  // above the limit, so a low limit is raised for a moment.
  static int moved_out_of_the_way(int descriptor) {
    rlimit limit{};
    getrlimit(RLIMIT_NOFILE, &limit);
    const bool is_low = limit.rlim_cur < 4 * kMostEntries;
    const rlimit raised{std::min(limit.rlim_max, limit.rlim_cur + kMostEntries), limit.rlim_max};
    if (is_low) setrlimit(RLIMIT_NOFILE, &raised);
    const int moved = fcntl(descriptor, F_DUPFD_CLOEXEC, is_low ? limit.rlim_cur : kMostEntries);
    if (is_low) setrlimit(RLIMIT_NOFILE, &limit);
    close(descriptor);
    return moved < 0 ? kNoDescriptor : moved;
  }

  Map listed_;
  std::vector<SharedMemory*> unused_;
  bool is_refused_[2] = {};
};

GDB_TORCH_SHARED ShareList& share_list;

}  // namespace gdb_torch
