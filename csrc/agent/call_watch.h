// Watches the calls whose names match a pattern. One that makes NaN or Inf is handed to Python,
// which saves it. This waits for the device, so that the call's tensors are still as it left them.
#pragma once

#include <fnmatch.h>

#include <exception>

#include "python_calls.h"

namespace gdb_torch {

// gdb_torch/target/call_watch.py reads these.
struct InputCopy {
  const char* original;
  Word size;
  char* copy;
};

struct BadCall {
  const Word* record;
  Word number;       // Among the calls of the same name, from 1.
  int64_t argument;  // The position of the argument that it has written, or -1 for a result.
  Word is_nan, count;
  const InputCopy* copies;  // Of the inputs that it may have changed, as they were.
  Word copy_count;
};

class CallWatch final : public Check {
 public:
  using Listener = void (*)(const BadCall*);

  std::atomic<Word> count{0};

  // With no pattern, nothing is watched.
  void watch(const char* pattern, Listener on_bad_call) {
    const std::lock_guard<std::mutex> guard(changing_);
    pattern_ = pattern ? pattern : "";
    if (on_bad_call) on_bad_call_ = on_bad_call;
    counts_.clear();
  }

  void begin(const CheckedCall& call) override {
    Running& own = running(call);
    own.number = is_reporting ? 0 : number_of(call);
    own.copies.clear();
    if (!own.number) return;
    ++count;
    for (const Operand& input : call.inputs) {
      own.kept.push_back(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(input.owner));
      if (call.may_write(input) && input.device->is_usable()) keep_copy(own, input);
    }
  }

  void end(const CheckedCall& call) override {
    Running& own = running(call);
    BadCall bad{call.record, std::exchange(own.number, 0)};
    const bool has_failed = call.has_raised || std::uncaught_exceptions();
    if (bad.number && !has_failed && (find(call, own, true, bad) || find(call, own, false, bad))) {
      bad.copies = own.copies.data();
      bad.copy_count = own.copies.size();
      is_reporting = true;
      on_bad_call_(&bad);
      raise_soon();
      is_reporting = false;
    }
    own.kept.clear();
  }

 private:
  struct Room {
    Device* device;
    Bytes bytes;
  };

  struct Running {
    Word number = 0;  // It is 0 for a call that is not watched.
    std::vector<c10::intrusive_ptr<c10::StorageImpl>> kept;  // Only until the call ends.
    std::vector<InputCopy> copies;
    std::vector<Room> rooms;  // One for each copy. They are kept for the next call.
  };

  static inline thread_local bool is_reporting = false;

  static Running& running(const CheckedCall& call) { return state_of<Running>(call); }

  // A pattern may leave out the namespace or the module, or any leading part of the module.
  bool matches(const char* signature) const {
    const char* start = std::strchr(signature, '\t') + 1;
    const std::string name(start, std::strchr(start, '\t'));
    const auto fits = [&](const std::string& pattern) {
      return !fnmatch(pattern.c_str(), name.c_str(), 0);
    };
    return fits(pattern_) || fits("*[.:]" + pattern_);
  }

  Word number_of(const CheckedCall& call) {
    if (call.traits.is_scope || call.traits.is_node || call.signature.computes_nothing) return 0;
    const std::lock_guard<std::mutex> guard(changing_);
    if (pattern_.empty()) return 0;
    auto known = counts_.find(call.signature.text);
    if (known == counts_.end()) {
      known = counts_.emplace(call.signature.text, matches(call.signature.text) ? 0 : -1).first;
    }
    return known->second < 0 ? 0 : ++known->second;
  }

  static void keep_copy(Running& own, const Operand& input) {
    const Bytes bytes = input.view.bytes();
    if (own.rooms.size() == own.copies.size()) own.rooms.push_back({input.device, {}});
    Room& room = own.rooms[own.copies.size()];
    if (room.device != input.device || room.bytes.size < bytes.size) {
      if (room.bytes.start) room.device->free(room.bytes.start);
      const size_t size = round_up(bytes.size + bytes.size / 4, 64);
      char* start = input.device->allocate(size);
      room = {input.device, {start, start ? size : 0}};
    }
    if (!room.bytes.start) return;
    input.device->copy({room.bytes.start, bytes.size}, bytes.start);
    own.copies.push_back({bytes.start, bytes.size, room.bytes.start});
  }

  static Word count_in(const Operand& operand, bool wants_nan) {
    if (!is_float(operand.view) || !operand.device->is_usable()) return 0;
    return scan(operand, wants_nan ? is_nan(operand.view) : is_not_finite(operand.view)).count;
  }

  static Operand as_it_was(const Running& own, Operand input) {
    for (const InputCopy& copy : own.copies) {
      if (copy.original == input.view.start && copy.size == input.view.bytes().size) {
        input.view.start = copy.copy;
      }
    }
    return input;
  }

  // NaN in a result is always bad. Inf is bad only if no input had any, as a mask does.
  static bool find(const CheckedCall& call, const Running& own, bool wants_nan, BadCall& bad) {
    if (call.has_nan_number || (!wants_nan && call.has_infinite_number)) return false;
    bad.is_nan = wants_nan;
    bad.count = 0;
    for (auto result = call.results.begin(); result != call.results.end() && !bad.count; ++result) {
      bad.count = count_in(*result, wants_nan);
      bad.argument = -1;
    }
    for (auto input = call.inputs.begin(); input != call.inputs.end() && !bad.count; ++input) {
      if (!call.may_write(*input) || !input->is_unmoved()) continue;
      const Word now = count_in(*input, wants_nan);
      const Word before = now ? count_in(as_it_was(own, *input), wants_nan) : 0;
      bad.count = now > before ? now : 0;
      bad.argument = input->argument;
    }
    const auto had_any = [&](const Operand& input) {
      return count_in(as_it_was(own, input), false) > 0;
    };
    return bad.count &&
        (wants_nan || std::none_of(call.inputs.begin(), call.inputs.end(), had_any));
  }

  std::mutex changing_;
  std::string pattern_;
  Listener on_bad_call_ = nullptr;
  std::unordered_map<const char*, int64_t> counts_;  // By signature, or -1 if it does not match.
};

inline CallWatch& call_watch() {
  static CallWatch* const only = [] {
    auto* watch = new CallWatch;
    add_check(watch);
    return watch;
  }();
  return *only;
}

}  // namespace gdb_torch
