// Finds a result that points into memory which is gone, as from_blob gives for a local vector.
//
// While an extension's call runs, the memory that its thread frees is held back. Nothing else can
// then be put there, so a result that points into it is sure to dangle.
#pragma once

#include <malloc.h>

#include "checks/memory/guarded_heap.h"
#include "hooks/imports.h"

namespace gdb_torch::memory {

// It allocates nothing, because it runs inside free.
class Quarantine {
 public:
  bool is_open = false;

  void add(void* freed) {
    const size_t size = malloc_usable_size(freed);
    if (size > kMostBytes) return std::free(freed);  // It is unmapped, which shows too.
    while (count_ == kMostHeld || bytes_ + size > kMostBytes) free_oldest();
    held_[(oldest_ + count_++) % kMostHeld] = {static_cast<char*>(freed), size};
    bytes_ += size;
  }

  bool has(const void* address) const {
    for (size_t at = 0; at < count_; ++at) {
      if (holds(held_[(oldest_ + at) % kMostHeld], address)) return true;
    }
    return false;
  }

  void close() {
    is_open = false;
    while (count_) free_oldest();
  }

 private:
  static constexpr size_t kMostHeld = 1024, kMostBytes = 64 << 20;

  void free_oldest() {
    std::free(held_[oldest_].start);
    bytes_ -= held_[oldest_].size;
    oldest_ = (oldest_ + 1) % kMostHeld;
    --count_;
  }

  Bytes held_[kMostHeld] = {};
  size_t oldest_ = 0, count_ = 0, bytes_ = 0;
};

inline thread_local Quarantine quarantine;

inline void free_or_hold(void* memory) {
  if (memory && quarantine.is_open) return quarantine.add(memory);
  std::free(memory);
}

// It covers `delete`, which calls free from the C++ library, and the extensions. A library that has
// been bound to another free than the agent's is left alone.
inline void listen_to_frees() {
  std::vector<std::string> paths;
  {
    const Locked locked(memory_state.lock);  // A fork must not copy the dynamic linker's lock.
    memory_state.unheard_libraries.visit([&](const dl_phdr_info& file) {
      const char* path = file.dlpi_name;
      const bool is_extension = *path && !is_torchs_library(path) && needs_torch(file);
      if (is_extension || std::strstr(path, "/libstdc++")) paths.emplace_back(path);
    });
  }
  for (const std::string& path : paths) {
    void (*theirs)(void*), (*of_libc)(void*);
    const bool has_its_own = find_function(theirs, path.c_str(), "free") &&
        find_function(of_libc, "libc.so.6", "free") && theirs != of_libc && theirs != std::free;
    const Locked locked(memory_state.lock);
    if (!has_its_own) redirect({path.c_str(), "free", reinterpret_cast<void*>(free_or_hold)});
  }
}

// The part of this thread's stack that the call has used. Its owner is in its caller's frame.
inline Bytes stack_of(const CheckedCall& call) {
  static thread_local Bytes whole;
  pthread_attr_t attributes;
  if (!whole.start && !pthread_getattr_np(pthread_self(), &attributes)) {
    pthread_attr_getstack(&attributes, reinterpret_cast<void**>(&whole.start), &whole.size);
    pthread_attr_destroy(&attributes);
  }
  if (!holds(whole, call.owner)) return {};
  return {whole.start, static_cast<size_t>(static_cast<const char*>(call.owner) - whole.start)};
}

inline bool is_unmapped(const char* address) {
  unsigned char is_resident;
  void* page = reinterpret_cast<void*>(reinterpret_cast<uintptr_t>(address) / 4096 * 4096);
  return mincore(page, 1, &is_resident) && errno == ENOMEM;
}

// The block whose latest tensor has this address, whether or not that has been freed.
inline const Block* block_around(const void* address) {
  const Locked locked(memory_state.lock);
  for (Word at = 0; at < gdb_torch_memory.block_count; ++at) {
    const Block& block = all_blocks()[at];
    if (block.state != BlockState::kUnused && holds(block.tensor, address)) return &block;
  }
  return nullptr;
}

// The account of a mistake about a tensor that has no block.
inline Mistake about_outsider(const Operand& tensor, MistakeKind kind, Bytes offending) {
  Mistake mistake{
      kind, true, offending.start, offending.size, tensor.argument, tensor.argument < 0};
  mistake.allocation.state = BlockState::kLive;
  mistake.allocation.tensor = {static_cast<char*>(tensor.storage), tensor.storage_bytes};
  mistake.allocation.gpu = tensor.device->index;
  mistake.view = tensor.view;
  return mistake;
}

// The result is one whose storage does not begin a live block.
inline void stop_if_dangling(const CheckedCall& call, const Operand& result) {
  const Bytes bytes = result.view.bytes();
  Mistake mistake = about_outsider(result, MistakeKind::kResultInFreedMemory, bytes);
  if (const Block* block = block_around(bytes.start)) {
    if (block->state == BlockState::kLive) return;
    mistake.allocation = *block;
    stop_at(mistake);
  }
  if (result.device->is_gpu()) return;
  if (quarantine.has(bytes.start) || is_unmapped(bytes.start)) stop_at(mistake);
  if (holds(stack_of(call), bytes.start)) {
    stop_at(about_outsider(result, MistakeKind::kResultOnStack, bytes));
  }
}

}  // namespace gdb_torch::memory
