// The latest uses of each piece of memory. They outlast its tensor, since the memory's next tensor
// must come after them too.
#pragma once

#include <array>
#include <map>
#include <memory>

#include "checks/streams/clocks.h"
#include "checks/streams/records.h"
#include "core/views.h"

namespace gdb_torch::streams {

// The bytes of a view.
struct Footprint {
  Bytes span;
  std::shared_ptr<const View> with_gaps;  // It is null if all of the span is the view's.

  explicit Footprint(const View& view) : span(view.bytes()) {
    if (!view.has_no_gaps()) with_gaps = std::make_shared<View>(view);
  }

  char* end() const { return span.start + span.size; }
  bool may_meet(const Footprint& other) const {
    return span.start < other.end() && other.span.start < end();
  }
  bool covers(const Footprint& other) const {
    return !with_gaps && span.start <= other.span.start && other.end() <= end();
  }

  // Whether they share a byte. Of very scattered views, only the first elements are compared.
  bool meets(const Footprint& other) const {
    if (!may_meet(other)) return false;
    const std::vector<Bytes> own = runs(), others = other.runs();
    for (auto one = own.begin(), two = others.begin(); one != own.end() && two != others.end();) {
      if (one->start + one->size <= two->start) {
        ++one;
      } else if (two->start + two->size <= one->start) {
        ++two;
      } else {
        return true;
      }
    }
    return false;
  }

 private:
  // Its pieces without gaps, in the order of their addresses.
  std::vector<Bytes> runs() const {
    constexpr size_t kMostRuns = 1 << 12;
    if (!with_gaps) return {span};
    std::vector<std::pair<int64_t, int64_t>> axes;
    axes.reserve(with_gaps->dims);
    for (size_t dim = 0; dim < with_gaps->dims; ++dim) {
      axes.emplace_back(with_gaps->strides[dim] * with_gaps->width, with_gaps->sizes[dim]);
    }
    std::sort(axes.begin(), axes.end());
    std::vector<Bytes> found{{span.start, with_gaps->width}};
    for (const auto& [stride, size] : axes) {
      if (found.size() == 1 && static_cast<size_t>(stride) <= found[0].size) {
        found[0].size += (size - 1) * stride;
        continue;
      }
      const size_t inner = found.size();
      found.resize(std::min(kMostRuns, inner * size));
      for (size_t at = inner; at < found.size(); ++at) {
        found[at] = {found[at - inner].start + stride, found[0].size};
      }
    }
    std::sort(found.begin(), found.end(), [](Bytes a, Bytes b) { return a.start < b.start; });
    return found;
  }
};

struct Access {
  Footprint footprint;
  Time time;
  Actor actor;
  size_t number;  // That of its stream, or of its collective.
  bool is_write;
  bool is_partial;  // Whether it uses only some of the elements, as by an index.
  bool is_collective;
  Event event;
  const char* signature;
  const void*
      stray_kernel;  // One that an extension has launched on another than the current stream.
  // These are set once its tensor has been freed.
  bool is_of_freed = false, is_supposed = false;
  Event first_use{};

  bool is_by_same_actor(const Access& other) const {
    return actor == other.actor && number == other.number;
  }
};

inline WeakStorage no_storage() { return WeakStorage(c10::intrusive_ptr<c10::StorageImpl>()); }

struct Shadow {
  size_t size = 0;
  WeakStorage owner = no_storage();
  Event first_use{};
  Word made_empty_at = 0;  // While nothing has written it: 1 more than the replays before it.
  bool is_lent = false;    // Whether other code has its address, and may wait for it unseen.
  Word sample = 0;         // If NumPy has it: a digest of what its latest copy to a GPU was given.
  std::vector<Access> accesses;

  void give_to(WeakStorage storage, Event now) {
    owner = std::move(storage);
    first_use = now;
    made_empty_at = sample = 0;
    is_lent = false;
  }

  // The oldest give way, which can hide a race but cannot make one up.
  void add(const Access& latest) {
    constexpr size_t kMostAccesses = 24;
    const auto is_outdated = [&](const Access& each) {
      const bool replaces = latest.is_write || (!each.is_write && each.is_by_same_actor(latest));
      const bool is_as_sure =
          !latest.is_partial || (each.is_partial && each.is_by_same_actor(latest));
      return replaces && is_as_sure && latest.footprint.covers(each.footprint);
    };
    accesses.erase(std::remove_if(accesses.begin(), accesses.end(), is_outdated), accesses.end());
    if (accesses.size() >= kMostAccesses) accesses.erase(accesses.begin());
    accesses.push_back(latest);
    if (latest.is_write) made_empty_at = 0;
  }

  // Its accesses, for the memory's next tensor. A collective's own thread keeps its tensors alive.
  void bequeath(std::vector<Access>& to) const {
    for (const Access& access : accesses) {
      if (access.actor != Actor::kStream) continue;
      Access& left = to.emplace_back(access);
      if (!std::exchange(left.is_of_freed, true)) left.first_use = first_use;
    }
  }
};

// Hold a lock for every call. The host's memory and the GPUs' have different addresses.
class Shadows {
 public:
  bool is_empty() const { return all_.empty(); }

  // That of the operand's storage. It is made if there is none.
  Shadow& of(const Operand& operand, Event now) {
    char* start = static_cast<char*>(operand.storage);
    Shadow* found = at(start);
    if (found && found->size == operand.storage_bytes) {
      Shadow& shadow = *found;
      if (shadow.owner._unsafe_get_target() == operand.owner) return shadow;
      taken_.clear();
      shadow.bequeath(taken_);
      shadow.accesses.swap(taken_);
      shadow.give_to(weak_reference_to(operand.owner), now);
      return shadow;
    }
    take({start, operand.storage_bytes});
    Shadow& made = add({start, operand.storage_bytes}, taken_);
    made.give_to(weak_reference_to(operand.owner), now);
    return made;
  }

  // Whether any of the operand's memory has one.
  bool has_any_of(const Operand& operand) {
    char* start = static_cast<char*>(operand.storage);
    const auto first = first_from(start);
    return first != all_.end() && first->first < start + operand.storage_bytes;
  }

  // Removes those in that memory, and returns their accesses. What lies beside it is kept, since
  // an allocator divides a free block among several tensors.
  const std::vector<Access>& take(Bytes memory) {
    taken_.clear();
    char* const end = memory.start + memory.size;
    for (auto each = first_from(memory.start); each != all_.end() && each->first < end;) {
      auto old = all_.extract(each++);
      recent_at(old.key()) = {};
      old.mapped().bequeath(taken_);
      char *const old_start = old.key(), *const old_end = old_start + old.mapped().size;
      if (old_start < memory.start) keep_rest(old.mapped(), old_start, memory.start);
      if (old_end > end) keep_rest(old.mapped(), end, old_end);
      old.mapped().give_to(no_storage(), {});
      unused_.push_back(std::move(old));
    }
    keep_only_inside(taken_, memory.start, end);
    keep_only_latest(taken_);
    return taken_;
  }

  // The memory's next tensor will inherit these.
  void leave(Bytes memory, std::vector<Access> accesses) {
    take(memory);
    if (!accesses.empty()) add(memory, accesses);
  }

  template <typename Test>
  void remove_if(Test test) {
    std::fill(recent_.begin(), recent_.end(), Recent{});
    for (auto each = all_.begin(); each != all_.end();) {
      each = test(each->second) ? all_.erase(each) : std::next(each);
    }
  }

  size_t size() const { return all_.size(); }

 private:
  using Map = std::map<char*, Shadow>;

  // A search of the map misses the processor's caches at each level, so a table comes first.
  using Recent = std::pair<const char*, Shadow*>;
  static constexpr int kBitsOfTable = 12;

  Recent& recent_at(const char* start) {
    return recent_[Word(start) * 0x9e3779b97f4a7c15 >> (64 - kBitsOfTable)];
  }

  Shadow* remember(const char* start, Shadow& shadow) {
    recent_at(start) = {start, &shadow};
    return &shadow;
  }

  // The one that begins there, or null.
  Shadow* at(char* start) {
    if (recent_at(start).first == start) return recent_at(start).second;
    const auto found = all_.find(start);
    return found == all_.end() ? nullptr : remember(start, found->second);
  }

  // The first that ends after this address.
  Map::iterator first_from(char* address) {
    auto found = all_.upper_bound(address);
    if (found == all_.begin()) return found;
    const auto before = std::prev(found);
    return before->first + before->second.size > address ? before : found;
  }

  static void keep_only_inside(std::vector<Access>& accesses, char* start, char* end) {
    const auto is_outside = [&](const Access& each) {
      return each.footprint.end() <= start || end <= each.footprint.span.start;
    };
    accesses.erase(std::remove_if(accesses.begin(), accesses.end(), is_outside), accesses.end());
  }

  // One access may come from several pieces of its memory.
  static void keep_only_latest(std::vector<Access>& accesses) {
    constexpr size_t kMostInherited = 8;
    const auto is_earlier = [](const Access& a, const Access& b) { return a.time < b.time; };
    const auto is_same = [](const Access& a, const Access& b) {
      return a.time == b.time && a.footprint.span.start == b.footprint.span.start;
    };
    std::sort(accesses.begin(), accesses.end(), is_earlier);
    accesses.erase(std::unique(accesses.begin(), accesses.end(), is_same), accesses.end());
    if (accesses.size() > kMostInherited) {
      accesses.erase(accesses.begin(), accesses.end() - kMostInherited);
    }
  }

  void keep_rest(const Shadow& old, char* start, char* end) {
    rest_.clear();
    old.bequeath(rest_);
    keep_only_inside(rest_, start, end);
    if (!rest_.empty()) add({start, static_cast<size_t>(end - start)}, rest_);
  }

  // It has no owner yet. `accesses` gets other contents.
  Shadow& add(Bytes memory, std::vector<Access>& accesses) {
    Map::iterator added;
    if (unused_.empty()) {
      added = all_.try_emplace(memory.start).first;
    } else {
      unused_.back().key() = memory.start;
      added = all_.insert(std::move(unused_.back())).position;
      unused_.pop_back();
    }
    added->second.size = memory.size;
    added->second.accesses.swap(accesses);
    return *remember(memory.start, added->second);
  }

  Map all_;
  std::array<Recent, 1 << kBitsOfTable> recent_{};
  // These are kept so as to need no memory for each tensor.
  std::vector<Map::node_type> unused_;
  std::vector<Access> taken_, rest_;
};

}  // namespace gdb_torch::streams
