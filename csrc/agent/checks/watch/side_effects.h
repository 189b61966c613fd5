// Tells whether an extension's call has done more than compute, so that it must not be made again.
#pragma once

#include <stdio_ext.h>

#include <cstdlib>
#include <fstream>
#include <unordered_set>

#include "checks/watch/kept_memory.h"
#include "core/checked_calls.h"

namespace gdb_torch {

class SideEffects {
 public:
  static constexpr const char* kState = "calls that keep a state of their own";
  static constexpr const char* kChangedMemory = "calls during which an extension's memory changed";
  static constexpr const char* kAfterKeeping = "calls after an extension has kept an argument";
  static constexpr const char* kSurface = "calls while an extension may keep a CUDA surface";
  static constexpr const char* kOtherHeap =
      "calls under a malloc that is not glibc's, which hides a state";
  static constexpr const char* kStartOfCuda = "calls that start CUDA";
  static constexpr const char* kOutput = "calls during which something was printed or written";
  static constexpr const char* kRandom = "calls that draw random numbers";

  // A kernel's stub keeps the driver's handle for it, from its first launch on.
  static void note_kernel(const void* kernel) {
    const Locked locked(runtime.lock);
    kernels_.insert(Word(kernel));
  }

  void note_before() {
    if (!has_glibcs_heap_) return;
    variables_ = find_variables();
    kept_ = KeptMemory(variables_);
    before_ = words_now();
    random_ = state_of_rand();
    had_context_ = current_context();
    output_ = output_so_far();
  }

  // Returns why it must not be made again, or null. What it has only set for the first time, as it
  // would a function's static variable, is no reason.
  const char* judge_call(const CheckedCall& call, bool uses_gpu) {
    if (!has_glibcs_heap_) return kOtherHeap;
    after_ = words_now();
    const char* lasting = lasting_reason(call);
    if (lasting == kAfterKeeping) return lasting;
    if (state_of_rand() != random_) return kRandom;
    const bool has_started_cuda = !had_context_ && current_context();
    if (has_output_since(output_, uses_gpu)) return has_started_cuda ? kStartOfCuda : kOutput;
    if (variables_.may_have_surface && current_context()) return kSurface;
    if (lasting) return lasting;
    const KeptMemory kept(find_variables());  // The thread may only now have got its own.
    // No change there could be undone safely, so even a first one counts.
    return kept.differs_from(kept_) ? kChangedMemory : nullptr;
  }

  // Call this once it has been made again. Returns whether that has changed any variable which the
  // call had set, such as a counter. Those that are plain numbers get their values back.
  bool undo_changes() const {
    const std::vector<Word> now = words_now();
    bool has_changed = false, has_pointer = false;
    for (size_t at = 0; at < now.size(); ++at) {
      if (now[at] == after_[at] || after_[at] == before_[at]) continue;
      has_changed = true;
      has_pointer |= points_to_heap(now[at]) || points_to_heap(after_[at]);
    }
    size_t at = 0;
    for (const Bytes& place : variables_.own) {
      for (size_t offset = 0; offset < place.size; offset += sizeof(Word), ++at) {
        if (has_pointer || now[at] == after_[at] || after_[at] == before_[at]) continue;
        std::memcpy(place.start + offset, &after_[at], sizeof(Word));
      }
    }
    return has_changed;
  }

 private:
  struct Output {
    Word bytes, writes, waiting;
  };

  static KeptVariables find_variables() {
    KeptVariables variables;
    variables.find();
    const Locked locked(runtime.lock);
    variables.shared.insert(kernels_.begin(), kernels_.end());
    return variables;
  }

  // A later call may store what is there already, and one on copies would store those.
  const char* lasting_reason(const CheckedCall& call) const {
    static auto& with_state = *new std::unordered_set<const char*>;
    static bool is_any_tensor_kept = false;  // Any function may then write to that one.
    const bool has_state = has_changed_state(), keeps_tensor = has_kept_argument(call);
    const Locked locked(runtime.lock);
    if (has_state) with_state.insert(call.signature.text);
    is_any_tensor_kept |= keeps_tensor;
    if (is_any_tensor_kept) return kAfterKeeping;
    return with_state.count(call.signature.text) ? kState : nullptr;
  }

  // A pointer to a function is replaced as that is first looked up, as by the NVTX in CUB.
  bool has_changed_state() const {
    for (size_t at = 0; at < after_.size(); ++at) {
      const bool has_changed = before_[at] && after_[at] != before_[at];
      if (has_changed && !is_among(before_[at], variables_.own_code)) return true;
    }
    return false;
  }

  bool has_kept_argument(const CheckedCall& call) const {
    for (size_t at = 0; at < after_.size(); ++at) {
      if (after_[at] && after_[at] != before_[at] && leads_to_argument(after_[at], call))
        return true;
    }
    return false;
  }

  // Whether it is the address of an argument's elements, or of a TensorImpl with its storage.
  static bool leads_to_argument(Word word, const CheckedCall& call) {
    char* address = as_address(word);
    c10::StorageImpl* first_members[4] = {};
    read_own_memory({address, sizeof first_members}, reinterpret_cast<char*>(first_members));
    return std::any_of(call.inputs.begin(), call.inputs.end(), [&](const Operand& input) {
      return input.view.start == address ||
          std::count(std::begin(first_members), std::end(first_members), input.owner);
    });
  }

  std::vector<Word> words_now() const { return words_in(variables_.own); }

  static bool points_to_heap(Word word) {
    char byte = 0;
    Dl_info file;
    char* address = as_address(word);
    return read_own_memory({address, 1}, &byte) && !dladdr(address, &file);
  }

  // The C library tells where that is only as it is given another.
  static std::string state_of_rand() {
    constexpr size_t kBytes = 128;
    static const char* const state = [] {
      alignas(Word) static char other[kBytes];
      char* own = initstate(1, other, sizeof other);
      setstate(own);
      return own;
    }();
    return {state, kBytes};
  }

  static Output output_so_far() {
    Output output{0, 0, __fpending(stdout)};
    std::ifstream counts("/proc/thread-self/io");
    std::string name;
    for (Word count = 0; counts >> name >> count;) {
      if (name == "wchar:") output.bytes = count;
      if (name == "syscw:") output.writes = count;
    }
    return output;
  }

  // CUDA's driver wakes its own threads by writing a word.
  static bool has_output_since(const Output& before, bool uses_gpu) {
    const Output now = output_so_far();
    const Word harmless = uses_gpu ? sizeof(Word) * (now.writes - before.writes) : 0;
    return now.waiting != before.waiting || now.bytes - before.bytes > harmless;
  }

  static inline const bool has_glibcs_heap_ = is_glibcs_heap();
  static inline auto& kernels_ = *new std::unordered_set<Word>;

  KeptVariables variables_;
  KeptMemory kept_;
  std::vector<Word> before_, after_;
  std::string random_;
  Output output_{};
  bool had_context_ = false;
};

}  // namespace gdb_torch
