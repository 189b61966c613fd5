// The mapped bytes just outside a tensor hold a pattern, so that a write there can be seen. Each
// word of it is a NaN that says where it is, so that a read shows too if the value gets into a
// result.
#pragma once

#include <array>

#include "blocks.h"

namespace gdb_torch {

constexpr size_t kMarginBytes = 256;
constexpr uint32_t kMarginMark = 0x7ff90000;  // The low half has a block's number, and a word's.

constexpr uint32_t kFarWord = 0x7ff8c0de;  // This is for memory that is further off than a margin.

inline uint32_t short_number(const Block& block) {
  return (&block - gdb_torch_memory.blocks) & 255;
}

// The bytes of `place` from the first at which the two differ to the last.
inline Bytes changed_bytes(Bytes place, const char* found, const char* wanted) {
  if (!std::memcmp(found, wanted, place.size)) return {};
  size_t first = 0, end = place.size;
  while (found[first] == wanted[first]) ++first;
  while (found[end - 1] == wanted[end - 1]) --end;
  return {place.start + first, end - first};
}

// The pattern is laid out as if the tensor had been cut down to less than a word.
class Margins {
 public:
  explicit Margins(const Block& block) : number_(short_number(block)), odd_(block.tensor.size % 4) {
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
    const Bytes after = changed_bytes(tail, found + head.size, words.bytes() + kMarginBytes + odd_);
    if (after.size) return after;
    return changed_bytes(head, found, words.bytes() + kMarginBytes - head.size);
  }

  // Where this word of the pattern is.
  char* place_of(uint32_t word) const {
    const int64_t offset = 4 * (word & 255) - static_cast<int64_t>(kMarginBytes);
    return offset < 0 ? head.start + head.size + offset : tail.start - odd_ + offset;
  }

 private:
  struct Words {
    uint32_t all[2 * kMarginBytes / 4 + 2];
    const char* bytes() const { return reinterpret_cast<const char*>(all); }
  };

  Words pattern() const {
    Words words;
    for (uint32_t at = 0; at < std::size(words.all); ++at) {
      words.all[at] = kMarginMark | number_ << 8 | at;
    }
    return words;
  }

  uint32_t number_;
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
    if (part.size) block.device->fill(part, kFarWord);
  }
  block.has_slack_pattern = true;
}

inline Bytes far_damage(Device& device, Bytes part) {
  Hits hits;
  if (device.is_gpu()) {
    const Test is_changed{0xffffffff, kFarWord + 1, ~Word{0} - 1};
    hits = device.scan(part.start, nullptr, part.size / 4, 4, is_changed);
  } else {
    for (size_t at = 0; at < part.size / 4; ++at) {
      if (field<uint32_t>(part.start, 4 * at) != kFarWord && !hits.count++) hits.first = at;
    }
  }
  return {part.start + 4 * hits.first, 4 * hits.count};
}

// This is for the slack, and for the part of the cushion that is further off than the margin.
inline Damage find_far_damage(Block& block) {
  std::array<Bytes, 3> parts{};
  if (block.has_slack_pattern) std::copy_n(slack_of(block).begin(), 2, parts.begin());
  if (block.cushion.size) {
    parts[2] = {block.cushion.start + kMarginBytes, block.cushion.size - kMarginBytes};
  }
  for (const Bytes part : parts) {
    if (!part.size || !far_damage(*block.device, part).size) continue;
    block.device->wait_for_all();
    if (const Bytes bytes = far_damage(*block.device, part); bytes.size) return {&block, bytes};
  }
  return {};
}

inline Mistake write_outside(const Damage& damage, bool is_by_running_call) {
  Mistake mistake{
      MistakeKind::kWriteOutside, is_by_running_call, damage.bytes.start, damage.bytes.size, -1};
  mistake.allocation = *damage.block;
  return mistake;
}

}  // namespace gdb_torch
