// Reads memory by way of words that may or may not be pointers.
#pragma once

#include <algorithm>
#include <vector>

#include "core/copies.h"
#include "device/device.h"

namespace gdb_torch {

// A sanitizer would object to the gaps between variables, so the system reads them.
inline std::vector<Word> words_in(const std::vector<Bytes>& places) {
  std::vector<Word> words;
  for (const Bytes& place : places) {
    const size_t done = words.size();
    words.resize(done + place.size / sizeof(Word));
    read_own_memory(place, reinterpret_cast<char*>(words.data() + done));
  }
  return words;
}

inline char* as_address(Word word) { return field<char*>(&word, 0); }

// It is 0 for a bad address.
inline Word word_at(Word address) {
  Word word = 0;
  read_own_memory({as_address(address), sizeof word}, reinterpret_cast<char*>(&word));
  return word;
}

inline bool may_be_block(Word word) { return word % 16 == 0 && word >> 20 && !(word >> 47); }

// glibc's malloc puts a block's size before it, and the next block's tells that it is in use.
// The size is 0 if no such block begins at the address.
inline Bytes block_at(Word address) {
  constexpr Word kFlags = 15, kLastIsUsed = 1, kIsMapped = 2, kPage = 4096, kLargest = 1UL << 36;
  const Word header = may_be_block(address) ? word_at(address - sizeof(Word)) : 0;
  const Word size = header & ~kFlags;
  if (size < 32 || size > kLargest || header & 8) return {};
  const Word end = address + size - 2 * sizeof(Word);
  const Word next = header & kIsMapped ? 0 : word_at(end + sizeof(Word));
  if (header & kIsMapped ? end % kPage : !(next & kLastIsUsed) || next > kLargest) return {};
  return {as_address(address), size - (header & kIsMapped ? 2 : 1) * sizeof(Word)};
}

// It is false under such as tcmalloc or jemalloc, whose blocks cannot be found.
inline bool is_glibcs_heap() {
  constexpr size_t kSize = 1000;
  const std::vector<char> probe(kSize);
  const size_t size = block_at(Word(probe.data())).size;
  return kSize <= size && size < 2 * kSize;
}

// The first words of the block at the address, if it has so many. Otherwise there are none.
inline std::vector<Word> start_of_block(Word address, size_t count) {
  const Bytes block = block_at(address);
  const size_t size = count * sizeof(Word);
  return block.size >= size ? words_in({{block.start, size}}) : std::vector<Word>();
}

}  // namespace gdb_torch
