// Finds the memory of a GPU that an extension has for itself.
#pragma once

#include <dlfcn.h>

#include "checks/watch/heap_blocks.h"
#include "checks/watch/symbols.h"
#include "device/devices.h"

namespace gdb_torch {

// It is 0 until the thread has used a GPU, and in a fork of a process that had.
inline Word current_context() {
  cuda::Context context = nullptr;
  driver.cuCtxGetCurrent(&context);
  return Word(context);
}

// It is false while a graph is being captured.
inline bool can_read_gpus() {
  int number = 0;
  return driver.cuCtxGetDevice(&number) && devices.gpu(number).is_usable();
}

// From the address to the end of its allocation. It is nothing if that is not one of CUDA's.
inline Bytes rest_of_allocation(Word address) {
  cuda::Address start = nullptr;
  size_t size = 0;
  if (!driver.cuMemGetAddressRange(&start, &size, as_address(address))) return {};
  return {as_address(address), Word(start) + size - address};
}

// CUDA's runtime has a record for each file of code. It begins with a pointer to this number.
inline bool is_cudas_record_of_code(Word first_word) {
  constexpr uint32_t kMagic = 0x466243b1;
  return static_cast<uint32_t>(word_at(first_word)) == kMagic;
}

// A `__device__` variable, as the host's code knows it.
struct DeviceVariable {
  Word symbol, size;
};

// The record leads to the first of a list. Its nodes are alike in CUDA 11, 12 and 13.
inline std::vector<DeviceVariable> variables_of_code(const std::vector<Word>& record) {
  enum { kSymbol = 0, kAddress = 2, kName = 3, kSize = 5, kPrevious = 7, kNext = 8, kWords };
  std::vector<DeviceVariable> variables;
  for (Word address : record) {
    for (Word previous = 0;;) {
      const std::vector<Word> node = start_of_block(address, kWords);
      if (node.empty() || node[kPrevious] != previous) break;
      if (!node[kName] || node[kName] != node[kAddress]) break;
      // Thrust's and libcu++'s headers define dozens of empty objects, which have one byte.
      if (node[kSize] > 1) variables.push_back({node[kSymbol], node[kSize]});
      previous = std::exchange(address, node[kNext]);
    }
    if (!variables.empty()) break;
  }
  return variables;
}

// A library that CMake has built has CUDA's runtime inside it.
template <typename Function>
bool find_in_runtime(Function*& function, const Dl_info& library, const char* name) {
  const std::optional<size_t> own = find_symbol(library.dli_fname, library.dli_fbase, name);
  if (!own) return find_function(function, library.dli_fname, name);
  function = reinterpret_cast<Function*>(static_cast<char*>(library.dli_fbase) + *own);
  return true;
}

// Its memory on the current GPU, or nothing. An error that the program has yet to ask for is kept.
inline Bytes memory_of(const DeviceVariable& variable) {
  int (*find_address)(char**, const void*) = nullptr;
  int (*peek_at_error)() = nullptr, (*take_error)() = nullptr;
  Dl_info file;
  if (!dladdr(as_address(variable.symbol), &file) ||
      !find_in_runtime(find_address, file, "cudaGetSymbolAddress") ||
      !find_in_runtime(peek_at_error, file, "cudaPeekAtLastError") ||
      !find_in_runtime(take_error, file, "cudaGetLastError") || peek_at_error()) {
    return {};
  }
  char* start = nullptr;
  if (!find_address(&start, as_address(variable.symbol))) return {start, variable.size};
  take_error();
  return {};
}

}  // namespace gdb_torch
