// Keeps the latest calls with a link from each input to the call that wrote it, so that Python can
// follow a zero or a mask back from the origin of a NaN. It keeps no tensor alive.
#pragma once

#include <map>

#include "checks/nan/storages.h"

namespace gdb_torch {

// Hold a lock for every call.
class Trail {
 public:
  explicit Trail(Storages& storages) : storages_(storages) {}

  // The number that the next derivation gets.
  Word now() const { return next_; }

  // A graph may write to any tensor on the GPU.
  void note_replay() { replayed_at_ = next_++; }

  // One for each input of a call that is beginning.
  void link_inputs(const CheckedCall& call, std::vector<Link>& links) {
    for (const Operand& input : call.inputs) link_to(input, links.emplace_back());
  }

  // The call has returned.
  void add(const CheckedCall& call, const std::vector<Link>& links) {
    if (links.size() != call.inputs.size()) return;
    Entry entry{0, next_};
    const auto add_one = [&](const Operand& written) {
      if (!entry.record) keep_record(*call.record, entry);
      add_derivation(call, links, written, entry);
    };
    for (const Operand& input : call.inputs) {
      const bool may_change = Tracing::is_written(call, input) || call.traits.is_collective;
      if (may_change && !call.traits.keeps_inputs) add_one(input);
    }
    for (const Operand& result : call.results) {
      if (!call.has_input_under(result)) add_one(result);
    }
  }

  // For an operator that has just made NaN or Inf. Its inputs may be freed before that matters.
  void copy_inputs(const CheckedCall& call, std::vector<Link>& links) {
    if (!call.traits.is_operator || links.size() > kMostLinks) return;
    for (size_t at = 0; at < links.size(); ++at) {
      const Operand& input = call.inputs[at];
      const Bytes bytes = input.view.bytes();
      const auto is_overwritten_by = [&](const Operand& other) {
        return other.owner == input.owner && Tracing::is_written(call, other);
      };
      if (std::any_of(call.inputs.begin(), call.inputs.end(), is_overwritten_by)) continue;
      if (input.is_number || bytes.size > kLargestCopy || !storages_.find(input)) continue;
      std::vector<char> copy(bytes.size);
      if (!input.device->read({bytes}, copy.data())) continue;
      if (copies_.size() == kKeptCopies) copies_.erase(copies_.begin());
      links[at].copy_number = ++copy_count_;
      copies_.emplace(copy_count_, std::make_shared<std::vector<char>>(std::move(copy)));
    }
  }

  // The call that has written it last. It is empty if that is not known.
  Event writer_of(const Operand& operand) {
    const Known* known = storages_.find(operand);
    const Entry* entry = known && known->has_derivation ? entry_at(known->changed_at) : nullptr;
    return entry ? entry->record->event() : Event{};
  }

  // Adds what has become of the tensors, and the calls that led to the origin. Those last until
  // the next account.
  void complete(NanAccount& account) {
    const Sighting& shown = account.in_backward.record ? account.in_backward : account.origin;
    for_each_tensor(*shown.record, [&](const LoggedTensor& tensor) {
      if (account.argument_count == kMostFates || tensor.facts.is_number) return;
      const void* storage = tensor.facts.storage;
      const Fate fate = fate_of(storage, tensor.facts.data, shown.moment);
      account.arguments[account.argument_count++] = {storage, fate};
    });
    reported_.clear();
    owners_.clear();
    std::vector<Derivation>& found = reported_;
    const auto take = [&](const Entry* entry) {
      if (!entry || found.size() == kLongestTrail) return;
      const auto is_same = [&](const Derivation& each) { return each.number == entry->number; };
      if (std::any_of(found.begin(), found.end(), is_same)) return;
      Derivation& copy = found.emplace_back(unpacked(*entry));
      const auto kept = std::make_shared<KeptRecord>(*entry->record);
      copy.record = kept->get();
      owners_.push_back(kept);
      for (size_t at = 0; at < copy.input_count; ++at) complete(copy.inputs[at], entry->moment);
    };
    take(entry_for(account.origin));
    for (size_t next = 0; next < found.size(); ++next) {
      for (size_t at = 0; at < found[next].input_count; ++at) {
        take(entry_at(found[next].inputs[at].source));
      }
    }
    account.trail = found.data();
    account.trail_length = found.size();
  }

 private:
  static constexpr size_t kKept = 1 << 13, kKeptWords = 128 * kKept;
  static constexpr size_t kBytesBeforeView = offsetof(Link, view);
  static constexpr size_t kWordsBeforeView = kBytesBeforeView / sizeof(Word);
  static constexpr size_t kKeptCopies = 4, kLargestCopy = 16 << 20;

  // A Derivation. Most of one is room for dimensions that its views lack, so it is kept packed.
  struct Entry {
    Word number;
    Word moment;        // The number of its call's first derivation.
    Word words_before;  // How many had gone into the ring before its record.
    const CallRecord* record;
    const Word* packed;  // The view of its result, and then its links.
    Word input_count;
  };

  // What is written at the ring's end runs on into the room behind it.
  Word* next_word() const { return words_ + word_count_ % kKeptWords; }

  void keep_record(const CallRecord& record, Entry& entry) {
    if (!entries_) {
      words_ = map_array<Word>(kKeptWords + kRecordWords);
      entries_ = map_array<Entry>(kKept);
    }
    void* copy = std::memcpy(next_word(), &record, record.size * sizeof(Word));
    entry.record = static_cast<const CallRecord*>(copy);
    entry.words_before = word_count_;
    word_count_ += record.size;
  }

  // These two return the word that follows.
  static Word* pack(const View& view, Word* to) {
    *to++ = reinterpret_cast<Word>(view.start);
    *to++ = view.dims << 32 | view.width << 16 | view.dtype;
    return std::copy_n(view.strides, view.dims, std::copy_n(view.sizes, view.dims, to));
  }

  static const Word* unpack(const Word* from, View& view) {
    view = {field<char*>(from, 0), from[1] & 0xffff, from[1] >> 16 & 0xffff, from[1] >> 32};
    std::copy_n(from + 2, view.dims, view.sizes);
    std::copy_n(from + 2 + view.dims, view.dims, view.strides);
    return from + 2 + 2 * view.dims;
  }

  static Derivation unpacked(const Entry& entry) {
    Derivation derivation{entry.number, entry.record, {}, entry.input_count};
    const Word* word = unpack(entry.packed, derivation.result);
    for (size_t at = 0; at < entry.input_count; ++at) {
      Link& link = derivation.inputs[at];
      std::memcpy(static_cast<void*>(&link), word, kBytesBeforeView);
      word = unpack(word + kWordsBeforeView, link.view);
    }
    return derivation;
  }

  static bool is_open(const Known& known, const c10::StorageImpl& storage) {
    const bool is_received = known.writer && known.writer->making == Making::kReceived;
    return known.is_exposed || is_received || !storage.resizable();
  }

  bool may_be_replayed(const c10::StorageImpl& storage, Word since) const {
    return since <= replayed_at_ && storage.device_type() != c10::kCPU;
  }

  void link_to(const Operand& input, Link& link) {
    link.storage = input.owner;
    link.data = input.storage;
    link.gpu = input.device->index;
    link.argument = input.argument;
    link.view = input.view;
    link.is_number = input.is_number;
    if (input.is_number) {
      std::memcpy(&link.bits, input.view.start, std::min<size_t>(input.view.width, sizeof(Word)));
      return;
    }
    Known& known = storages_.of(input);
    if (!known.changed_at) known.changed_at = next_ - 1;
    const bool is_sure =
        !is_open(known, *input.owner) && !may_be_replayed(*input.owner, known.changed_at);
    if (is_sure && known.has_derivation) link.source = known.changed_at;
  }

  // `written` is one of the call's results, or an input that it may have written.
  void add_derivation(
      const CheckedCall& call, const std::vector<Link>& links, const Operand& written,
      Entry& entry) {
    Known* known = written.argument < 0 ? &storages_.of(written) : storages_.find(written);
    if (!known) return;
    known->changed_at = entry.number = next_++;
    known->has_derivation = true;
    entry.packed = next_word();
    entry.input_count = 0;
    Word* word = pack(written.view, next_word());
    call.for_each_input_of(written, [&](size_t at) {
      if (entry.input_count == kMostLinks) return;
      ++entry.input_count;
      std::memcpy(word, &links[at], kBytesBeforeView);
      word = pack(links[at].view, word + kWordsBeforeView);
    });
    word_count_ += word - entry.packed;
    entries_[entry.number % kKept] = entry;
  }

  void complete(Link& link, Word moment) {
    if (link.is_number) return;
    link.fate = fate_of(link.storage, link.data, moment);
    const auto copy = copies_.find(link.copy_number);
    if (copy == copies_.end()) return;
    link.copy = copy->second->data();
    owners_.push_back(copy->second);
  }

  const Entry* entry_at(Word number) const {
    if (!number || !entries_) return nullptr;
    const Entry& entry = entries_[number % kKept];
    const bool has_record = word_count_ - entry.words_before <= kKeptWords;
    return entry.number == number && has_record ? &entry : nullptr;
  }

  const Entry* entry_for(const Sighting& seen) const {
    if (seen.making != Making::kComputed || next_ - seen.moment > kKept) return nullptr;
    for (Word number = seen.moment; number < next_; ++number) {
      const Entry* entry = entry_at(number);
      if (!entry || field<char*>(entry->packed, 0) != seen.view.start) continue;
      const CallRecord& record = *entry->record;
      const bool is_same = record.size == seen.record->size &&
          !std::memcmp(&record, seen.record, record.size * sizeof(Word));
      if (is_same) return entry;
    }
    return nullptr;
  }

  Fate fate_of(const void* storage, const void* data, Word moment) {
    auto* owner = static_cast<c10::StorageImpl*>(const_cast<void*>(storage));
    const Known* known = storages_.find_live(owner);
    if (!known || known->data != data || data_of(owner, 0) != data) return Fate::kGone;
    const bool is_older = known->changed_at && known->changed_at < moment;
    if (!is_older || may_be_replayed(*owner, moment)) return Fate::kUnknown;
    return is_open(*known, *owner) ? Fate::kOpen : Fate::kUnchanged;
  }

  Storages& storages_;
  // Two rings. On the heap their pieces would lie between tensors, and keep the gaps from joining.
  Entry* entries_ = nullptr;
  Word* words_ = nullptr;  // The entries' records, and what they have packed.
  Word word_count_ = 0;
  std::map<Word, std::shared_ptr<std::vector<char>>> copies_;  // By their numbers.
  std::vector<Derivation> reported_;                           // Those of the latest account.
  std::vector<std::shared_ptr<const void>> owners_;            // Of what they point to.
  Word next_ = 2, replayed_at_ = 0, copy_count_ = 0;
};

}  // namespace gdb_torch
