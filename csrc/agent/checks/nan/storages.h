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
  Word replays = 0;         // How many CUDA graphs had been replayed by then.
  Word parcel = 0;          // See parcel_of.
  bool is_exposed = false;  // Whether Python has had its address, so that anything may write to it.
  bool is_read_by_graph = false;
  // The number of the Derivation that has written it last, or else one from before its first use.
  Word changed_at = 0;
  bool has_derivation = false;
};

class Storages {
 public:
  // The storage must be alive. What was known is forgotten if it has got other memory since.
  Known& of(const Operand& operand) {
    auto found = all_.find(operand.owner);
    if (found == all_.end()) {
      if (all_.size() > purge_at_) purge();
      auto owner = c10::intrusive_ptr<c10::StorageImpl>::reclaim(operand.owner);
      Known known{c10::weak_intrusive_ptr<c10::StorageImpl>(owner), operand.storage};
      owner.release();  // It was only borrowed, because a new reference can need the GIL.
      return all_.emplace(operand.owner, std::move(known)).first->second;
    }
    Known& known = found->second;
    if (known.data != operand.storage) {
      known = {known.owner, operand.storage, nullptr, nullptr, nullptr, known.weight};
    }
    return known;
  }

  // Null unless the storage is still alive, and has the memory that it had.
  Known* find(const Operand& operand) {
    const auto found = all_.find(operand.owner);
    if (found == all_.end() || found->second.owner.expired()) return nullptr;
    const bool is_same = found->second.data == operand.storage && operand.is_unmoved();
    return is_same && operand.owner->nbytes() == operand.storage_bytes ? &found->second : nullptr;
  }

  // The address is not followed, so it may be that of a storage which has gone.
  const Known* find_live(c10::StorageImpl* owner) const {
    const auto found = all_.find(owner);
    return found == all_.end() || found->second.owner.expired() ? nullptr : &found->second;
  }

  std::vector<Operand> live_weights() {
    std::vector<Operand> found;
    for (const auto& [_, known] : all_) {
      if (known.weight && find(known.weight->operand)) found.push_back(known.weight->operand);
    }
    return found;
  }

  // The live ones that hold what has come from that step, in the order in which they got it.
  std::vector<const void*> carriers_of(Word step) const {
    std::vector<std::pair<Word, const void*>> found;
    const auto is_it = [&](const CausePtr& cause) { return cause && cause->step == step; };
    for (const auto& [owner, known] : all_) {
      if (known.owner.expired() || !known.verdict) continue;
      if (is_it(known.verdict->causes[kNan])) found.emplace_back(known.written_at, owner);
    }
    std::sort(found.begin(), found.end());
    found.resize(std::min(found.size(), kMostCarriers));
    std::vector<const void*> owners(found.size());
    for (size_t at = 0; at < found.size(); ++at) owners[at] = found[at].second;
    return owners;
  }

  // What is left of a dead storage lies on the heap between the host's tensors, and keeps their
  // gaps from joining. So those go long before a purge, apart from any that a running call may have
  // had.
  void sweep_before(const CheckedCall& call) {
    if (all_.size() <= sweep_at_ || call.inputs.empty() || call.inputs[0].device->is_gpu()) return;
    const auto has_inputs = [](const CheckedCall& outer) { return !outer.inputs.empty(); };
    if (std::any_of<const CheckedCall*>(own_log->checked->calls, &call, has_inputs)) return;
    for (auto entry = all_.begin(); entry != all_.end();) {
      const auto& [storage, known] = *entry;
      const bool may_go = known.owner.expired() && !known.is_cited && storage->device().is_cpu();
      entry = may_go ? all_.erase(entry) : std::next(entry);
    }
    sweep_at_ = all_.size() + all_.size() / 16 + 16;
  }

  // The call's record is being kept for a report.
  void cite_inputs_of(const CheckedCall& call) {
    for (const Operand& input : call.inputs) {
      const auto found = input.device->is_gpu() ? all_.end() : all_.find(input.owner);
      if (found != all_.end()) found->second.is_cited = true;
    }
  }

  void purge() {
    sweep_at_ = 0;
    for (auto entry = all_.begin(); entry != all_.end();) {
      entry = entry->second.owner.expired() ? all_.erase(entry) : std::next(entry);
    }
    purge_at_ = 2 * all_.size() + 1024;
  }

  void clear() { all_.clear(); }

 private:
  std::unordered_map<c10::StorageImpl*, Known> all_;
  size_t purge_at_ = 1024, sweep_at_ = 0;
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
