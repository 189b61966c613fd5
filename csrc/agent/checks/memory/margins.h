// The mapped bytes just outside a tensor hold a pattern, so that a write there can be seen. Each
// word of it is a NaN that says where it is, so that a read shows too if the value gets into a
// result.
//
// The NaN is a signalling one, because `+=` would leave the bits of a quiet one as they are. No
// bits are a signalling NaN in two types, so the pattern depends on the tensor's type.
#pragma once

#include <array>

#include "checks/memory/scans.h"

namespace gdb_torch {

constexpr size_t kMarginBytes = 256;

struct PatternWords {
  uint32_t near;   // If it is numbered, the low half gets a block's number, and a word's.
  uint32_t far;    // This is for memory that is further off than a margin.
  uint32_t quiet;  // The bit that arithmetic sets. It is 0 if the words are not numbered.
};

inline PatternWords words_of(Lining lining) {
  if (lining == Lining::kFloat16) return {0x7d597d59, 0x7d597d59, 0};
  if (lining == Lining::kBFloat16) return {0x7fb87fb8, 0x7fb87fb8, 0};
  if (lining == Lining::kFloat64) return {0x7ff10000, 0x7ff0c0de, 0x00080000};
  // A GPU's atomicAdd leaves even a signalling float64 as it is, so this one is a tiny number.
  if (lining == Lining::kFloat64OnGpu) return {0x00015a5a, 0x00015a5a, 0};
  return {0x7fb90000, 0x7fb8c0de, 0x00400000};
}

// Integers need no pattern of their own, and a buffer of bytes most often holds float32.
inline Lining lining_for(const View& view) {
  using Type = c10::ScalarType;
  const Type type = view.type();
  if (type == Type::Double || type == Type::ComplexDouble) return Lining::kFloat64;
  if (type == Type::Half || type == Type::ComplexHalf) return Lining::kFloat16;
  return type == Type::BFloat16 ? Lining::kBFloat16 : Lining::kFloat32;
}

inline uint32_t short_number(const Block& block) { return (&block - all_blocks()) & 255; }

// The first run of elements in `place` at which the two differ. A write may leave some bytes of an
// element as they were. Elements have `width` bytes, and one of them begins at `origin`.
inline Bytes changed_elements(
    Bytes place, const char* found, const char* wanted, const void* origin, int64_t width) {
  if (!std::memcmp(found, wanted, place.size)) return {};
  const int64_t size = place.size;
  const int64_t changed = std::mismatch(found, found + size, wanted).first - found;
  const int64_t offset = place.start + changed - static_cast<const char*>(origin);
  const int64_t first = changed - (offset % width + width) % width;
  int64_t end = first + width;
  while (end < size && std::memcmp(found + end, wanted + end, std::min(width, size - end))) {
    end += width;
  }
  return {place.start + first, static_cast<size_t>(end - first)};
}

inline Bytes changed_elements(
    Bytes place, const char* found, const char* wanted, const Block& block) {
  const size_t width = block.view.start ? block.view.width : 1;
  return changed_elements(place, found, wanted, block.tensor.start, width);
}

// The pattern is laid out as if the tensor had been cut down to less than a word.
class Margins {
 public:
  explicit Margins(const Block& block) : block_(block), odd_(block.tensor.size % 4) {
    char *start = block.tensor.start, *end = start + block.tensor.size;
    const size_t before = std::min<size_t>(kMarginBytes, start - block.memory.start);
    const size_t after = block.memory.start + block.memory.size + block.cushion.size - end;
    head = {start - before, before};
    tail = {end, std::min(kMarginBytes, after)};
  }

  Bytes head, tail;

  size_t size() const { return head.size + tail.size; }

  void write(Device& device) const {
    const Words words = pattern();
    device.copy(head, words.bytes() + kMarginBytes - head.size);
    device.copy(tail, words.bytes() + kMarginBytes + odd_);
  }

  // `found` is what the head and then the tail hold. Returns the changed bytes of one of them.
  Bytes damage(const char* found) const {
    const Words words = pattern();
    const char* middle = words.bytes() + kMarginBytes;
    const Bytes after = changed_elements(tail, found + head.size, middle + odd_, block_);
    if (after.size) return after;
    return changed_elements(head, found, middle - head.size, block_);
  }

  // Where this word of the pattern is.
  char* place_of(uint32_t word) const {
    const int64_t offset = int64_t{4} * (word & 255) - static_cast<int64_t>(kMarginBytes);
    return offset < 0 ? head.start + head.size + offset : tail.start - odd_ + offset;
  }

 private:
  struct Words {
    uint32_t all[2 * kMarginBytes / 4 + 2];
    const char* bytes() const { return reinterpret_cast<const char*>(all); }
  };

  Words pattern() const {
    const PatternWords kind = words_of(block_.lining);
    Words words;
    for (uint32_t at = 0; at < std::size(words.all); ++at) {
      words.all[at] = kind.quiet ? kind.near | short_number(block_) << 8 | at : kind.near;
    }
    return words;
  }

  const Block& block_;
  size_t odd_;
};

struct Damage {
  Block* block = nullptr;
  Bytes bytes;
};

inline Damage first_damage(Device& device, const std::vector<Block*>& blocks) {
  std::vector<Bytes> parts;
  for (const Block* block : blocks) {
    const Margins margins(*block);
    parts.insert(parts.end(), {margins.head, margins.tail});
  }
  const std::unique_ptr<char[]> found(new char[blocks.size() * 2 * kMarginBytes]);
  if (blocks.empty() || !device.read(parts, found.get())) return {};
  const char* next = found.get();
  for (Block* block : blocks) {
    const Margins margins(*block);
    if (const Bytes bytes = margins.damage(next); bytes.size) return {block, bytes};
    next += margins.size();
  }
  return {};
}

// Another stream may be yet to write a pattern, so damage counts only if it is still there
// afterwards.
inline Damage find_damage(Device& device, const std::vector<Block*>& blocks) {
  if (!first_damage(device, blocks).block) return {};
  device.wait_for_all();
  return first_damage(device, blocks);
}

// A block's slack is its memory beyond the margins, before the tensor and after it.
inline std::array<Bytes, 2> slack_of(const Block& block) {
  const Margins margins(block);
  char* start = block.memory.start;
  const size_t used = round_up(margins.tail.start + margins.tail.size - start, 4);
  const size_t after = block.memory.size - std::min(used, block.memory.size);
  return {
      {{start, static_cast<size_t>(margins.head.start - start) / 4 * 4}, {start + used, after}}};
}

// The slack can be large, so it gets a pattern only once other code has the tensor's address.
inline void fill_slack(Block& block) {
  if (block.has_slack_pattern || !block.device->is_usable()) return;
  for (const Bytes part : slack_of(block)) {
    if (part.size) block.device->fill(part, words_of(block.lining).far);
  }
  block.has_slack_pattern = true;
}

inline Search search_for_change(const Block& block, Bytes part) {
  const Test is_changed{0xffffffff, words_of(block.lining).far + 1, ~Word{0} - 1};
  return {part.start, part.size / 4, 4, is_changed};
}

inline Bytes far_damage(const Block& block, Bytes part) {
  const uint32_t word = words_of(block.lining).far;
  if (block.device->is_gpu()) {
    if (!scan(*block.device, search_for_change(block, part)).count) return {};
  } else if (field<uint32_t>(part.start, 0) == word) {
    if (!std::memcmp(part.start, part.start + 4, part.size - 4)) return {};
  }
  const std::vector<uint32_t> wanted(part.size / 4, word);
  std::vector<char> found(part.size);
  if (!block.device->read({part}, found.data())) return {};
  return changed_elements(part, found.data(), reinterpret_cast<const char*>(wanted.data()), block);
}

// These are the slack, and the part of the cushion that is further off than the margin.
inline std::array<Bytes, 3> far_parts_of(const Block& block) {
  std::array<Bytes, 3> parts{};
  if (block.has_slack_pattern) std::copy_n(slack_of(block).begin(), 2, parts.begin());
  if (block.cushion.size) {
    parts[2] = {block.cushion.start + kMarginBytes, block.cushion.size - kMarginBytes};
  }
  return parts;
}

// A GPU searches them all with one wait. The host needs no such first look.
inline bool may_have_far_damage(Device& device, const std::vector<Block*>& blocks) {
  if (!device.is_gpu()) return true;
  std::vector<Search> searches;
  for (const Block* block : blocks) {
    for (const Bytes part : far_parts_of(*block)) {
      if (part.size) searches.push_back(search_for_change(*block, part));
    }
  }
  return may_find_any(device, searches);
}

inline Damage find_far_damage(Block& block) {
  for (const Bytes part : far_parts_of(block)) {
    if (!part.size || !far_damage(block, part).size) continue;
    block.device->wait_for_all();
    if (const Bytes bytes = far_damage(block, part); bytes.size) return {&block, bytes};
  }
  return {};
}

inline Damage damage_of(Device& device, const std::vector<Block*>& blocks, bool looks_far) {
  Damage damage = find_damage(device, blocks);
  if (damage.block || !looks_far || !may_have_far_damage(device, blocks)) return damage;
  for (Block* block : blocks) {
    if (!damage.block) damage = find_far_damage(*block);
  }
  return damage;
}

inline Mistake write_outside(const Damage& damage, bool is_by_running_call) {
  Mistake mistake{
      MistakeKind::kWriteOutside, is_by_running_call, damage.bytes.start, damage.bytes.size, -1};
  mistake.allocation = *damage.block;
  return mistake;
}

// Gives the block the pattern for this tensor's type. That would wipe out any damage, so it looks
// for that first.
inline void line_for(Block& block, const View& view) {
  Device& device = *block.device;
  Lining lining = lining_for(view);
  if (lining == Lining::kFloat64 && device.is_gpu()) lining = Lining::kFloat64OnGpu;
  if (block.lining == lining || !device.is_usable()) return;
  const Damage damage = damage_of(device, {&block}, true);
  if (damage.block) stop_at(write_outside(damage, false));
  block.lining = lining;
  if (std::exchange(block.has_slack_pattern, false)) fill_slack(block);
  if (block.cushion.size) device.fill(block.cushion, words_of(block.lining).far);
  Margins(block).write(device);
}

}  // namespace gdb_torch
