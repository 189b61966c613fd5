// What the checks do to memory, whether it is the host's or a GPU's. Searching it is the work of
// reductions.h.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

#include "abi/words.h"

namespace gdb_torch {

inline size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }

// On a GPU the work goes to the current stream, and only what has an answer waits for it.
class Device {
 public:
  int index = -1;          // A GPU's number.
  size_t page = 4096;      // Memory is mapped in multiples of this.
  size_t guard = 1 << 16;  // How many unmapped bytes lie on each side of a mapping.
  size_t most_mappings = 0;

  virtual ~Device() = default;

  bool is_gpu() const { return index >= 0; }

  // It is false while a CUDA graph is being captured, and in the child of a fork.
  virtual bool is_usable() = 0;
  virtual bool is_captured() { return false; }  // Whether its work goes into a CUDA graph.
  virtual void* stream() = 0;
  virtual bool is_idle(void* stream) = 0;
  virtual void wait_for_stream() = 0;
  virtual void wait_for_all() = 0;

  // `map` gives memory between two guards, or null. Once it is closed it is a guard itself.
  virtual char* map(size_t size) = 0;
  virtual bool open(Bytes mapping) = 0;  // Puts memory in a part of a guard.
  virtual void close(Bytes mapping) = 0;
  virtual void forget(Bytes mapping) = 0;
  virtual char* allocate(size_t size) = 0;  // It has no guard.
  virtual void free(char* start) = 0;

  virtual void fill(Bytes to, uint32_t word) = 0;  // A part of a word at the end is filled too.
  virtual void copy(Bytes to, const void* from) = 0;
  virtual bool read(const std::vector<Bytes>& from, char* to) = 0;
};

inline uint64_t bits_at(Device& device, char* element, size_t width) {
  uint64_t bits = 0;
  device.read({{element, width}}, reinterpret_cast<char*>(&bits));
  return bits;
}

}  // namespace gdb_torch
