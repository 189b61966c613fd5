// What the NaN check knows of each storage. It keeps none of them alive.
#pragma once

#include "checks/nan/tracing.h"

namespace gdb_torch {

struct Weight {
  Operand operand;
  Word since;       // The number of the latest step when it was first seen to be one.
  VerdictPtr born;  // What it held then, or null.
};

struct Known {
  c10::weak_intrusive_ptr<c10::StorageImpl> owner;  // So no other storage gets its address.
  void* data;
  VerdictPtr verdict;  // It is null until the storage has been searched.
  std::shared_ptr<const Labels> labels;
  std::shared_ptr<const Writer> writer;  // If there is one, the verdict may be out of date.
  std::shared_ptr<const Weight> weight;
  bool is_cited = false;    // Whether a report may know it by its address. See `sweep_before`.
  Word written_at = 0;      // The number of the step that gave the verdict.
  Word replays = 0;         // How many CUDA graphs with no script had been replayed by then.
  Word parcel = 0;          // See parcel_of.
  bool is_exposed = false;  // Whether Python has had its address, so that anything may write to it.
  VerdictPtr in_graph;      // That of the script of the latest CUDA graph that writes it.
  // The number of the Derivation that has written it last, or else one from before its first use.
  Word changed_at = 0;
  bool has_derivation = false;
};

// A storage that the capture of a CUDA graph has come to.
struct BeforeCapture {
  Operand operand;
  Known known;
  bool is_read = false;  // Whether the graph reads what it had. Then `given` stands for that.
  VerdictPtr given;

  bool has_changed(const Known& now) const {
    if (is_read) return now.verdict != given || now.writer;
    return now.verdict != known.verdict || now.writer != known.writer;
  }
};

class Storages {
 public:
  bool is_in_capture = false;
  std::unordered_map<c10::StorageImpl*, BeforeCapture> before_capture;

  // The storage must be alive. What was known is forgotten if it has got other memory since.
  Known& of(const Operand& operand) {
    Known& known = find_or_add(operand);
    if (is_in_capture && operand.device->is_captured()) {
      BeforeCapture& before =
          before_capture.try_emplace(operand.owner, BeforeCapture{operand, known}).first->second;
      if (before.operand.storage != operand.storage) before = {operand, known};
    }
    return known;
  }

  // Null unless the storage is still alive, and has the memory that it had.
  Known* find(const Operand& operand) const {
    Known* known = find_live(operand.owner);
    const bool is_same = known && known->data == operand.storage && operand.is_unmoved();
    return is_same && operand.owner->nbytes() == operand.storage_bytes ? known : nullptr;
  }

  // The address is not followed, so it may be that of a storage which has gone.
  Known* find_live(c10::StorageImpl* owner) const {
    Known* known = entry_of(owner);
    return known && !known->owner.expired() ? known : nullptr;
  }

  std::vector<Operand> live_weights() {
    std::vector<Operand> found;
    for (const auto& [_, known] : all_) {
      const Weight* weight = known->weight.get();
      if (weight && find(weight->operand)) found.push_back(weight->operand);
    }
    return found;
  }

  // The live ones that hold what has come from that step, in the order in which they got it.
  std::vector<const void*> carriers_of(Word step) const {
    std::vector<std::pair<Word, const void*>> found;
    const auto is_it = [&](const CausePtr& cause) { return cause && cause->step == step; };
    for (const auto& [owner, known] : all_) {
      if (known->owner.expired() || !known->verdict) continue;
      if (is_it(known->verdict->causes[kNan])) found.emplace_back(known->written_at, owner);
    }
    std::sort(found.begin(), found.end());
    found.resize(std::min(found.size(), kMostCarriers));
    std::vector<const void*> owners(found.size());
    for (size_t at = 0; at < found.size(); ++at) owners[at] = found[at].second;
    return owners;
  }

  // What is left of a dead storage lies on the heap between the host's tensors, and keeps their
  // gaps from joining. So those go long before a purge, apart from any that a running call may have
  // had. The newest are swept most often, so that the wait does not grow with all that stay alive:
  // the latest 256 after each 16 new ones, the latest 1,024 after each 64, and so on.
  void sweep_before(const CheckedCall& call) {
    size_t changed_bits = (added_ ^ added_at_sweep_) >> 4;
    if (!changed_bits || call.inputs.empty() || call.inputs[0].device->is_gpu()) return;
    const auto has_inputs = [](const CheckedCall& outer) { return !outer.inputs.empty(); };
    if (std::any_of<const CheckedCall*>(own_log->checked->calls, &call, has_inputs)) return;
    size_t newest = 256;
    while (changed_bits >>= 2) newest *= 4;
    forget_among(newest, [](const Entry& entry) {
      const Known& known = *entry.known;
      return known.owner.expired() && !known.is_cited && entry.owner->device().is_cpu();
    });
    added_at_sweep_ = added_;
  }

  // The call's record is being kept for a report.
  void cite_inputs_of(const CheckedCall& call) {
    for (const Operand& input : call.inputs) {
      Known* known = input.device->is_gpu() ? nullptr : entry_of(input.owner);
      if (known) known->is_cited = true;
    }
  }

  void purge() {
    forget_if([](const Entry& entry) { return entry.known->owner.expired(); });
    purge_at_ = 2 * all_.size() + kLeastRoom;
  }

  void clear() {
    forget_if([](const Entry&) { return true; });
  }

 private:
  static constexpr size_t kLeastRoom = 1024;  // For new storages, between two purges.

  struct Entry {
    c10::StorageImpl* owner;
    std::unique_ptr<Known> known;
  };

  // Where it is, or else where it would go.
  size_t slot_of(const c10::StorageImpl* owner) const {
    const size_t mask = numbers_.size() - 1;
    size_t at = mixed(reinterpret_cast<Word>(owner), 32) & mask;
    while (numbers_[at] && all_[numbers_[at] - 1].owner != owner) at = (at + 1) & mask;
    return at;
  }

  Known* entry_of(const c10::StorageImpl* owner) const {
    const uint32_t number = numbers_[slot_of(owner)];
    return number ? all_[number - 1].known.get() : nullptr;
  }

  Known& find_or_add(const Operand& operand) {
    if (Known* known = entry_of(operand.owner)) {
      if (known->data != operand.storage) {
        *known = {known->owner, operand.storage, nullptr, nullptr, nullptr, known->weight};
      }
      return *known;
    }
    if (all_.size() > purge_at_) purge();
    if (2 * all_.size() >= numbers_.size()) number_anew();
    auto owner = c10::intrusive_ptr<c10::StorageImpl>::reclaim(operand.owner);
    Known known{c10::weak_intrusive_ptr<c10::StorageImpl>(owner), operand.storage};
    owner.release();  // It was only borrowed, because a new reference can need the GIL.
    all_.push_back({operand.owner, std::make_unique<Known>(std::move(known))});
    numbers_[slot_of(operand.owner)] = all_.size();
    ++added_;
    return *all_.back().known;
  }

  template <typename Test>
  void forget_if(Test is_forgotten) {
    all_.erase(std::remove_if(all_.begin(), all_.end(), is_forgotten), all_.end());
    number_anew();
  }

  // The entries got their slots in their order. So clearing the last ones' slots, from the end,
  // leaves every earlier entry to be found.
  template <typename Test>
  void forget_among(size_t newest, Test is_forgotten) {
    const auto start = all_.end() - std::min(newest, all_.size());
    const size_t first = std::find_if(start, all_.end(), is_forgotten) - all_.begin();
    for (size_t at = all_.size(); at > first; --at) numbers_[slot_of(all_[at - 1].owner)] = 0;
    all_.erase(std::remove_if(all_.begin() + first, all_.end(), is_forgotten), all_.end());
    for (size_t at = first; at < all_.size(); ++at) numbers_[slot_of(all_[at].owner)] = at + 1;
  }

  void number_anew() {
    size_t size = numbers_.size();
    while (size < 4 * all_.size()) size *= 2;
    numbers_.assign(size, 0);
    for (size_t at = 0; at < all_.size(); ++at) numbers_[slot_of(all_[at].owner)] = at + 1;
  }

  // A search reads only these two, which are small enough to stay in the processor's caches.
  std::vector<Entry> all_;
  std::vector<uint32_t> numbers_ = std::vector<uint32_t>(kLeastRoom);  // Each is 0 or from 1.
  size_t purge_at_ = kLeastRoom;
  size_t added_ = 0, added_at_sweep_ = 0;  // These count every storage that has come.
};

// Whether torch has only borrowed the memory, as from NumPy, a file or another process.
inline bool is_borrowed(const Operand& operand) { return !operand.owner->resizable(); }

// Two processes know a storage that one has sent to the other by a hash of its bytes.
inline Word parcel_of(const Operand& operand) {
  constexpr size_t kLargest = 1 << 30;
  if (operand.device->is_gpu() || operand.storage_bytes > kLargest) return 0;
  return std::hash<std::string_view>()(
      {static_cast<char*>(operand.storage), operand.storage_bytes});
}

}  // namespace gdb_torch
