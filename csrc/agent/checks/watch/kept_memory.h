// Takes digests of the memory in which extensions may keep a state from one call to the next.
#pragma once

#include <deque>
#include <map>
#include <string>

#include "checks/watch/kept_on_gpus.h"
#include "checks/watch/kept_variables.h"
#include "core/log.h"

namespace gdb_torch {

// It has all but the extensions' own variables, which side_effects.h compares word by word.
class KeptMemory {
 public:
  KeptMemory() = default;

  explicit KeptMemory(const KeptVariables& variables)
      : variables_(&variables),
        context_(current_context()),
        reads_gpus_(context_ && can_read_gpus()) {
    constexpr size_t kMostPlaces = 20000;
    add_pointers(words_in(variables.own), {0, kMostPointers, true});
    for (const Bytes& place : variables.others) {
      const std::vector<Word> words = words_in({place});
      // A thread gets its variables only as it first uses them.
      const auto is_set = [](Word word) { return word != 0; };
      add_digest(place, std::any_of(words.begin(), words.end(), is_set));
      add_pointers(words, {0, kMostPointers, true});
    }
    for (; !pointers_.empty() && digests_.size() < kMostPlaces; pointers_.pop_front()) {
      follow(Pointer(pointers_.front()));
    }
  }

  // A block that is new and further off has changed its holder too, unless it is nobody's.
  bool differs_from(const KeptMemory& before) const {
    return std::any_of(digests_.begin(), digests_.end(), [&](const auto& each) {
      const auto earlier = before.digests_.find(each.first);
      const bool is_new = earlier == before.digests_.end();
      return is_new ? each.second.is_near : earlier->second.hash != each.second.hash;
    });
  }

 private:
  // A block's unused bytes hold old pointers, so a few in a row would lead all over the heap. Those
  // between a container's nodes, which are of one size, are not counted.
  static constexpr int kMostPointers = 3;

  struct Pointer {
    Word word;
    int left;      // How many more may be followed, with this one.
    bool is_near;  // Whether a variable has it.
    size_t size_of_holder = 0;
  };

  struct Digest {
    size_t hash;
    bool is_near;
  };

  void add_pointers(const std::vector<Word>& words, Pointer like) {
    for (const Word word : words) {
      like.word = word;
      if (may_be_block(word)) pointers_.push_back(like);
    }
  }

  void follow(const Pointer& pointer) {
    if (pointer.word == context_ || variables_->shared.count(pointer.word)) return;
    if (digests_.count(as_address(pointer.word))) return;
    const Bytes block = block_at(pointer.word);
    if (block.size && is_among(pointer.word, variables_->files)) return;
    const int left = block.size == pointer.size_of_holder ? pointer.left : pointer.left - 1;
    if (block.size && left >= 0) add_block(block, left, pointer.is_near);
    if (!block.size && reads_gpus_) add_buffer(pointer);
  }

  void add_block(Bytes block, int left, bool is_near) {
    constexpr ptrdiff_t kLinks = 4;  // A node has its links in so many words.
    const Bytes start{block.start, std::min(block.size, kMostBytesOfPointers)};
    const std::vector<Word> words = words_in({start});
    if (is_cudas_record_of_code(words[0])) return add_device_variables(words);
    if (is_registration(words) || is_drivers(words)) return;
    add_digest(is_near ? block : start, is_near);
    if (const auto* tensor = as_tensor(words)) return add_elements(*tensor);
    const auto rest = words.begin() + std::min(kLinks, words.end() - words.begin());
    add_pointers({words.begin(), rest}, {0, left, false, block.size});
    if (left) add_pointers({rest, words.end()}, {0, left, false});
  }

  // These look only at copies, since another thread may free a block that an old pointer leads to.
  static const c10::TensorImpl* as_tensor(const std::vector<Word>& words) {
    static const Word table = Word(dlsym(RTLD_DEFAULT, "_ZTVN3c1010TensorImplE")) + 16;
    const bool is_one = words[0] == table && words.size() >= kWordsOf<c10::TensorImpl>;
    return is_one ? reinterpret_cast<const c10::TensorImpl*>(words.data()) : nullptr;
  }

  void add_elements(const c10::TensorImpl& tensor) {
    const Word address = Word(tensor.unsafe_storage().unsafeGetStorageImpl());
    std::vector<Word> words = start_of_block(address, kWordsOf<c10::StorageImpl>);
    if (words.empty()) return;
    auto* storage = reinterpret_cast<c10::StorageImpl*>(words.data());
    const bool is_on_gpu = storage->device_type() == c10::kCUDA;
    if (is_on_gpu ? !reads_gpus_ : storage->device_type() != c10::kCPU) return;
    add_digest({static_cast<char*>(data_of(storage, 0)), storage->nbytes()}, true, is_on_gpu);
  }

  void add_device_variables(const std::vector<Word>& record) {
    if (!reads_gpus_) return;
    for (const DeviceVariable& each : variables_of_code(record)) {
      add_digest(memory_of(each), true, true);
    }
  }

  // In a block, a pointer to the inside of one of torch's segments is most likely an old one.
  void add_buffer(const Pointer& pointer) {
    const Bytes buffer = rest_of_allocation(pointer.word);
    if (!buffer.size) return;
    const bool is_inside = rest_of_allocation(pointer.word - 1).size > 1;
    if (pointer.is_near || !is_inside) add_digest(buffer, pointer.is_near, true);
  }

  void add_digest(Bytes place, bool is_near, bool is_on_gpu = false) {
    constexpr size_t kPiece = 1 << 20;
    if (!place.start || digests_.count(place.start)) return;
    size_t hash = 0;
    std::string bytes;
    for (size_t at = 0; at < place.size; at += kPiece) {
      const Bytes piece{place.start + at, std::min(kPiece, place.size - at)};
      bytes.assign(piece.size, '\0');
      is_on_gpu ? devices.read_gpu(piece, bytes.data()) : read_own_memory(piece, bytes.data());
      hash = 31 * hash + std::hash<std::string>()(bytes);
      if (is_on_gpu && !at) add_pointers(first_words_of(bytes), {0, 0, is_near});
    }
    digests_[place.start] = {hash, is_near};
  }

  // On a GPU a variable or a small structure may hold pointers. A large buffer has only numbers.
  static std::vector<Word> first_words_of(const std::string& bytes) {
    std::vector<Word> words(bytes.size() <= 4096 ? bytes.size() / sizeof(Word) : 0);
    std::copy_n(bytes.data(), words.size() * sizeof(Word), reinterpret_cast<char*>(words.data()));
    return words;
  }

  // A stream or an event names its context among its first words, and changes with each use.
  bool is_drivers(const std::vector<Word>& words) const {
    return context_ && std::count(words.begin(), words.begin() + 3, context_);
  }

  // What TORCH_LIBRARY keeps has torch's own functions, and leads into all of the dispatcher.
  bool is_registration(const std::vector<Word>& words) const {
    constexpr size_t kFunction = 2;  // A std::function has its first in this word.
    return is_among(words[kFunction], variables_->torchs_code);
  }

  const KeptVariables* variables_ = nullptr;  // Only while it is being made.
  Word context_ = 0;
  bool reads_gpus_ = false;
  std::deque<Pointer> pointers_;
  std::map<const char*, Digest> digests_;
};

}  // namespace gdb_torch
