// The memory check's allocator for one device. Each tensor has a mapping of its own, and ends where
// that does, so an access past its end faults. Mappings are slow to make, so freed ones are kept.
#pragma once

#include <chrono>
#include <deque>
#include <map>
#include <tuple>

#include "checks/memory/margins.h"

namespace gdb_torch {

// What the summary says of the things that are left out.
constexpr char kOverBudget[] =
    "guards for tensors that had only a pattern, which shows writes, because the budget of "
    "mappings or of --guard-budget had run out";
constexpr char kLeftOpen[] = "freed tensors that were not watched, to save time";
constexpr char kLeftCushioned[] = "guards of inputs that had a pattern before them, to save time";

inline void count_tensor(const char* why_unguarded) {
  memory_state.coverage.seen.add(why_unguarded ? "unguarded" : "guarded");
  if (why_unguarded) memory_state.coverage.skip(why_unguarded);
}

struct Request {
  size_t size, alignment;
  bool is_for_extension = false, is_scratch = false;
};

// Hold the check's lock for every call.
class GuardedHeap {
 public:
  explicit GuardedHeap(Device& device) : device_(device) {}

  Totals totals{};

  // Returns null if there is no memory, or the table is full.
  Block* take(Request request) {
    Block* block = find_or_make(request);
    if (!block) {
      empty_cache(0);
      block = find_or_make(request);
    }
    if (!block) return nullptr;
    place_tensor(*block, request);
    block->state = BlockState::kLive;
    store_shared(block->serial, ++memory_state.latest_serial);
    block->sequence = runtime.sequence;
    block->view.start = nullptr;
    block->is_exposed = block->is_unfilled = false;
    block->is_maker_running = false;
    block->filler = 0;
    block->is_scratch = request.is_scratch;
    block->made = current_site();
    live_.emplace(block->tensor.start, block);
    live_bytes_ += block->memory.size;
    peak_live_bytes_ = std::max(peak_live_bytes_, live_bytes_);
    if (!request.is_scratch) {
      count_tensor(block->guard ? nullptr : kOverBudget);
      totals.in_use += round_up(request.size, kTorchsUnit);
      totals.peak_in_use = std::max(totals.peak_in_use, totals.in_use);
    }
    return block;
  }

  void give_back(Block& block) {
    live_.erase(block.tensor.start);
    live_bytes_ -= block.memory.size;
    if (!block.is_scratch) totals.in_use -= round_up(block.tensor.size, kTorchsUnit);
    store_shared(block.serial, ++memory_state.latest_serial);
    block.taints.reset();
    block.freed = current_site();
    if (should_close(block)) return close_and_pay(block);
    if (block.is_exposed) memory_state.coverage.skip(kLeftOpen);
    block.state = BlockState::kCached;
    cache_.emplace(key_of(block.guard, block.stream, block.memory.size, block.tensor.size), &block);
  }

  // A GPU's write can fault after its warp has ended, and then no debugger can tell where it was.
  // So a tensor that an extension is to write has a cushion, where that lands. A read needs the
  // guard.
  void set_cushion(Block& block, bool is_wanted) {
    if (!device_.is_gpu() || !block.guard || memory_state.guards_start ||
        is_wanted == (block.cushion.size > 0)) {
      return;
    }
    const Bytes cushion{block.memory.start + block.memory.size, device_.page};
    if (!is_wanted) {
      if (!ration_.has_left(true)) return memory_state.coverage.skip(kLeftCushioned);
      device_.wait_for_stream();
      const auto start = std::chrono::steady_clock::now();
      remove_cushion(block);
      return ration_.spend(kPriceOfUnmapping * TimeRation::since(start), true);
    }
    if (padding_ > memory_state.padding_budget || !device_.open(cushion)) return;
    block.cushion = cushion;
    padding_ += cushion.size;
    totals.held += cushion.size;
    device_.fill(cushion, words_of(block.lining).far);
    Margins(block).write(device_);
  }

  Block* find(const void* storage) const {
    const auto found = live_.find(storage);
    return found == live_.end() ? nullptr : found->second;
  }

  // Gives back the blocks that have been cached longest, until no more than so many bytes are held.
  void empty_cache(size_t kept) {
    if (totals.held <= kept || cache_.empty() || !device_.is_usable()) return;
    std::vector<Cache::iterator> entries;
    for (auto entry = cache_.begin(); entry != cache_.end(); ++entry) entries.push_back(entry);
    std::sort(entries.begin(), entries.end(), [](auto first, auto second) {
      return first->second->serial < second->second->serial;
    });
    device_.wait_for_all();
    for (const auto entry : entries) {
      if (totals.held <= kept) break;
      close(*entry->second);
      cache_.erase(entry);
    }
  }

  // Checks the margins of every block that has memory.
  void sweep() {
    if (!device_.is_usable()) return;
    devices.reductions.prepare(device_);
    std::vector<Block*> blocks;
    blocks.reserve(live_.size() + cache_.size());
    for (const auto& entry : live_) blocks.push_back(entry.second);
    for (const auto& entry : cache_) blocks.push_back(entry.second);
    const Damage damage = damage_of(device_, blocks, !device_.is_gpu());
    if (damage.block) stop_at(write_outside(damage, false));
  }

 private:
  using Key = std::tuple<bool, void*, size_t, size_t>;
  using Cache = std::multimap<Key, Block*>;

  static constexpr size_t kTorchsUnit = 512, kMostClosed = 4096, kSpareBytes = 64 << 20;
  static constexpr double kPriceOfUnmapping = 4;  // Times its own time, as a new mapping follows.

  static Key key_of(bool is_guarded, void* stream, size_t capacity, size_t size) {
    return {is_guarded, stream, capacity, size};
  }

  Block* find_or_make(const Request& request) {
    const size_t mapped = round_up(request.size, device_.page);
    if (Block* block = from_cache(true, mapped, request.size)) return block;
    if (may_guard(request, mapped)) {
      if (Block* block = make(true, mapped, request.size)) return block;
    }
    const size_t with_margins = round_up(request.size + 2 * kMarginBytes, kTorchsUnit);
    if (Block* block = from_cache(false, with_margins, request.size)) return block;
    return make(false, with_margins, request.size);
  }

  // A third of the budget is kept for the tensors that extensions are likeliest to write. A GPU's
  // guards waste much, so most of it also waits until there is an extension.
  bool may_guard(const Request& request, size_t mapped) const {
    size_t budget = memory_state.padding_budget;
    if (!request.is_for_extension) budget = budget / 3 * 2;
    if (device_.is_gpu() && !has_other_code()) budget /= 10;
    return mappings_ < device_.most_mappings && memory_state.padding_budget &&
        padding_ + charged_padding(mapped, request.size) <= budget;
  }

  // That of a large tensor is small beside it, and is free.
  static size_t charged_padding(size_t mapped, size_t size) {
    return mapped - size > size / 4 ? mapped - size : 0;
  }

  // A block that had a tensor of the same size already has its margins in place.
  Block* from_cache(bool is_guarded, size_t capacity, size_t size) {
    void* stream = device_.stream();
    const Key largest = key_of(is_guarded, stream, capacity + capacity / 8, SIZE_MAX);
    const Key same = key_of(is_guarded, stream, capacity, size);
    for (const auto& [from, to] :
         {std::pair(same, same), std::pair(key_of(is_guarded, stream, capacity, 0), largest)}) {
      for (auto entry = cache_.lower_bound(from); entry != cache_.end() && entry->first <= to;
           ++entry) {
        Block* block = entry->second;
        const auto is_idle = [&](void* other) { return device_.is_idle(other); };
        if (!std::all_of(block->other_streams.begin(), block->other_streams.end(), is_idle)) {
          continue;
        }
        block->other_streams.clear();
        cache_.erase(entry);
        return block;
      }
    }
    return nullptr;
  }

  Block* make(bool is_guarded, size_t capacity, size_t size) {
    const size_t needed = std::max(peak_live_bytes_, live_bytes_ + capacity);
    if (totals.held + capacity > needed + needed / 4 + kSpareBytes) {
      empty_cache(needed + needed / 8 - capacity);
    }
    if (unused_.empty() && gdb_torch_memory.block_count == kMostBlocks) return nullptr;
    char* start = is_guarded ? device_.map(capacity) : device_.allocate(capacity);
    if (!start) return nullptr;
    if (unused_.empty()) {
      unused_.push_back(new (all_blocks() + gdb_torch_memory.block_count++) Block());
    }
    Block* block = unused_.back();
    unused_.pop_back();
    block->memory = {start, capacity};
    block->guard = is_guarded ? device_.guard : 0;
    block->tensor = {nullptr, size};
    block->gpu = device_.index;
    block->device = &device_;
    block->stream = device_.stream();
    block->other_streams.clear();
    mappings_ += is_guarded;
    padding_ += padding_of(*block);
    totals.held += capacity;
    totals.peak_held = std::max(totals.peak_held, totals.held);
    return block;
  }

  static size_t padding_of(const Block& block) {
    return block.guard ? charged_padding(block.memory.size, block.tensor.size) : 0;
  }

  void place_tensor(Block& block, const Request& request) {
    size_t offset = kMarginBytes;
    if (block.guard) {
      offset = memory_state.guards_start
          ? 0
          : block.memory.size - round_up(request.size, request.alignment);
    }
    const Bytes tensor{block.memory.start + offset, request.size};
    if (tensor.start == block.tensor.start && tensor.size == block.tensor.size) return;
    padding_ -= padding_of(block);
    block.tensor = tensor;
    block.has_slack_pattern = false;
    padding_ += padding_of(block);
    Margins(block).write(device_);
  }

  // On a GPU that takes a wait, so it is done only where someone may have kept the address.
  bool should_close(const Block& block) {
    if (!block.guard || block.is_scratch || (device_.is_gpu() && !block.is_exposed)) return false;
    return ration_.has_left(block.is_exposed) && device_.is_usable();
  }

  // On the host, the next tensor also pays for each page that it touches.
  void close_and_pay(Block& block) {
    constexpr double kSecondsForAPage = 2e-6;
    device_.wait_for_all();
    const auto start = std::chrono::steady_clock::now();
    close(block);
    const size_t pages = block.memory.size / device_.page;
    ration_.spend(
        kPriceOfUnmapping * TimeRation::since(start) + kSecondsForAPage * pages, block.is_exposed);
  }

  // No kernel may still be using it. Its addresses stay out of use for a long while.
  void close(Block& block) {
    remove_cushion(block);
    totals.held -= block.memory.size;
    padding_ -= padding_of(block);
    if (!block.guard) {
      device_.free(block.memory.start);
      return recycle(block);
    }
    device_.close(block.memory);
    block.state = BlockState::kClosed;
    --mappings_;
    closed_.push_back(&block);
    if (closed_.size() <= kMostClosed) return;
    device_.forget(closed_.front()->memory);
    recycle(*closed_.front());
    closed_.pop_front();
  }

  void remove_cushion(Block& block) {
    if (!block.cushion.size) return;
    device_.close(block.cushion);
    padding_ -= block.cushion.size;
    totals.held -= block.cushion.size;
    block.cushion = {};
  }

  void recycle(Block& block) {
    block.state = BlockState::kUnused;
    unused_.push_back(&block);
  }

  Device& device_;
  std::unordered_map<const void*, Block*> live_;
  Cache cache_;
  std::deque<Block*> closed_;
  std::vector<Block*> unused_;
  size_t mappings_ = 0, padding_ = 0, live_bytes_ = 0, peak_live_bytes_ = 0;
  TimeRation ration_;
};

inline GuardedHeap& heap_of(Device& device) {
  GuardedHeap*& heap = memory_state.heaps[device.index];
  if (!heap) heap = new GuardedHeap(device);
  return *heap;
}

inline Block* live_block(const void* storage) {
  const Locked locked(memory_state.lock);
  for (const auto& [_, heap] : memory_state.heaps) {
    if (Block* block = heap->find(storage)) return block;
  }
  return nullptr;
}

// A block as it was at some time. Since then it may have been freed.
struct BlockRef {
  Block* block = nullptr;
  Word serial = 0;

  BlockRef() = default;
  explicit BlockRef(Block* found) : block(found), serial(found ? load_shared(found->serial) : 0) {}
  Block* get() const { return block && load_shared(block->serial) == serial ? block : nullptr; }
};

}  // namespace gdb_torch
