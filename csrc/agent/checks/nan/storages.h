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
    Known* known = slots_[slot_of(owner)].known;
    return known && !known->owner.expired() ? known : nullptr;
  }

  std::vector<Operand> live_weights() {
    std::vector<Operand> found;
    for (const auto& [_, known] : slots_) {
      const Weight* weight = known ? known->weight.get() : nullptr;
      if (weight && find(weight->operand)) found.push_back(weight->operand);
    }
    return found;
  }

  // The live ones that hold what has come from that step, in the order in which they got it.
  std::vector<const void*> carriers_of(Word step) const {
    std::vector<std::pair<Word, const void*>> found;
    const auto is_it = [&](const CausePtr& cause) { return cause && cause->step == step; };
    for (const auto& [owner, known] : slots_) {
      if (!known || known->owner.expired() || !known->verdict) continue;
      if (is_it(known->verdict->causes[kNan])) found.emplace_back(known->written_at, owner);
    }
    std::sort(found.begin(), found.end());
    found.resize(std::min(found.size(), kMostCarriers));
    std::vector<const void*> owners(found.size());
    for (size_t at = 0; at < found.size(); ++at) owners[at] = found[at].second;
    return owners;
  }

  void purge() {
    forget_if([](const Known& known) { return known.owner.expired(); });
  }

  void clear() {
    forget_if([](const Known&) { return true; });
  }

 private:
  static constexpr size_t kLeastRoom = 1024;  // For new storages, between two purges.

  struct Slot {
    c10::StorageImpl* owner;
    Known* known;  // It is null if the slot is empty.
  };

  // Where it is, or else where it would go.
  size_t slot_of(const c10::StorageImpl* owner) const {
    const size_t mask = slots_.size() - 1;
    size_t at = mixed(reinterpret_cast<Word>(owner), 32) & mask;
    while (slots_[at].known && slots_[at].owner != owner) at = (at + 1) & mask;
    return at;
  }

  Known& find_or_add(const Operand& operand) {
    if (Known* known = slots_[slot_of(operand.owner)].known) {
      if (known->data != operand.storage) {
        *known = {known->owner, operand.storage, nullptr, nullptr, nullptr, known->weight};
      }
      return *known;
    }
    if (!room_) purge();
    --room_;
    auto owner = c10::intrusive_ptr<c10::StorageImpl>::reclaim(operand.owner);
    auto* known = new Known{c10::weak_intrusive_ptr<c10::StorageImpl>(owner), operand.storage};
    owner.release();  // It was only borrowed, because a new reference can need the GIL.
    slots_[slot_of(operand.owner)] = {operand.owner, known};
    return *known;
  }

  template <typename Test>
  void forget_if(Test is_forgotten) {
    std::vector<Slot> kept;
    for (const Slot& slot : slots_) {
      if (slot.known && is_forgotten(*slot.known)) {
        delete slot.known;
      } else if (slot.known) {
        kept.push_back(slot);
      }
    }
    room_ = kept.size() + kLeastRoom;
    size_t size = 2 * kLeastRoom;
    while (size < 2 * (kept.size() + room_)) size *= 2;
    slots_.assign(size, {});
    for (const Slot& slot : kept) slots_[slot_of(slot.owner)] = slot;
  }

  std::vector<Slot> slots_{2 * kLeastRoom};  // Their number is a power of two.
  size_t room_ = kLeastRoom;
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
