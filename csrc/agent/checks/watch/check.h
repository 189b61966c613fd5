// Watches the calls whose names match a pattern. One that gives NaN or Inf is handed to Python,
// which saves it. A watch with a reference hands over every call. This waits for the device, so
// that the call's tensors are still as it left them.
#pragma once

#include <ATen/Context.h>
#include <fnmatch.h>

#include <exception>

#include "checks/watch/fillers.h"
#include "checks/watch/kinds.h"
#include "checks/watch/side_effects.h"
#include "core/checked_calls.h"
#include "core/non_finite.h"
#include "core/report.h"

namespace gdb_torch {

// One `--watch=NAME` or `watch(name=...)`. It is never freed, as other threads may be using it.
// Its counts are of the calls that fit.
struct Watch : Counts {
  std::string pattern;
  Listener on_bad_call;
  bool hears_every_call;
  pthread_t owner;
  std::unordered_map<const char*, int64_t> counts;  // By signature, or -1 if it does not match.
  std::vector<char*> marks;  // They tell the job's other processes that a call has fitted.
  bool hears_only_first_calls = false;
  KindsOfCall kinds;

  // A pattern may leave out the namespace or the module, or any leading part of the module.
  bool matches(const char* signature) const {
    const char* start = std::strchr(signature, '\t') + 1;
    const std::string name(start, std::strchr(start, '\t'));
    const auto fits = [&](const std::string& form) {
      return !fnmatch(form.c_str(), name.c_str(), 0);
    };
    return fits(pattern) || fits("*[.:]" + pattern);
  }

  // Returns the call's number, or 0 if it does not match.
  Word count(const char* signature) {
    auto known = counts.find(signature);
    if (known == counts.end()) known = counts.emplace(signature, matches(signature) ? 0 : -1).first;
    if (known->second < 0) return 0;
    for (char* mark : marks) *mark = 1;
    return ++known->second;
  }
};

class CallWatch final : public Check, public Part {
 public:
  static inline thread_local bool is_reporting = false;
  std::atomic<bool> looks_for_effects{false};  // Whether any watch hears only first calls.

  CallWatch() : Part(Level::kCheck) { hears_own_work = true; }

  Watch* add(const char* pattern, Listener on_bad_call, bool hears_every_call) {
    auto* watch = new Watch{{}, pattern, on_bad_call, hears_every_call, pthread_self(), {}, {}};
    const Locked locked(lock);
    watches_.push_back(watch);
    return watch;
  }

  void remove(Watch* watch) {
    const Locked locked(lock);
    watches_.erase(std::remove(watches_.begin(), watches_.end(), watch), watches_.end());
    watch->counts = decltype(watch->counts)();
  }

  void begin(const CheckedCall& call) override {
    Running& own = running(call);
    own.watches.clear();
    own.comparers.clear();
    own.copies.clear();
    note_inner_effects(call);
    if (!is_reporting && !is_own_work()) choose_watches(call, own);
    if (own.watches.empty() && own.comparers.empty()) return;
    own.obstacle = own.doubt = nullptr;
    own.gpu = -1;
    own.has_nan_number = call.has_nan_number;
    own.has_infinite_number = call.has_infinite_number;
    for (const Operand& input : call.inputs) {
      own.kept.push_back(c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(input.owner));
      if (!input.device->is_usable()) {
        own.obstacle = kUnusable;
        continue;
      }
      if (input.device->is_gpu()) own.gpu = input.device->index;
      if (may_change(call, input) && !keep_copy(own, input)) own.obstacle = kNoRoom;
    }
    const auto repeats = [](const auto& each) { return each.first->hears_only_first_calls; };
    own.may_have_effects = parts_of(call.signature.text).kind != "triton" &&
        std::any_of(own.comparers.begin(), own.comparers.end(), repeats);
    if (own.may_have_effects) own.effects.note_before();
    const Locked locked(lock);  // No fork may inherit a generator's lock.
    own.generators[0] = copy_generator(c10::Device(c10::kCPU));
    own.generators[1] = {};
    if (own.gpu >= 0) own.generators[1] = copy_generator(c10::Device(c10::kCUDA, own.gpu));
  }

  void end(const CheckedCall& call) override {
    if (call.traits.makes_empty) fill_if_wanted(call);
    if (call.traits.makes_empty && !call.signature.written) keep_stale_values(call);
    Running& own = running(call);
    if (!own.watches.empty()) examine(call, own);
    for (const auto& [watch, number] : own.comparers) hand_over(call, own, *watch, number);
    own.watches.clear();
    own.comparers.clear();
    own.kept.clear();
  }

  void note_launch(const void* kernel, void*) override {
    if (looks_for_effects) SideEffects::note_kernel(kernel);
  }

 private:
  struct Room {
    Device* device;
    Bytes bytes;
  };

  struct Running {
    std::vector<Watch*> watches;  // Those that the call fits, and that look for NaN.
    std::vector<std::pair<Watch*, Word>> comparers;  // Those that hear every call, with its number.
    Watch* innermost;                                // A bad call is reported to this one alone.
    Word number;                                     // As that one counts.
    const char *obstacle, *doubt;  // Why it cannot be examined, and why that was in vain.
    int gpu;
    bool has_nan_number, has_infinite_number;  // The call's own come to include its results.
    at::Generator generators[2];
    std::vector<c10::intrusive_ptr<c10::StorageImpl>> kept;  // Only until the call ends.
    bool may_have_effects;
    SideEffects effects;
    std::vector<Copy> copies;
    std::vector<Room> rooms;  // One for each copy. They are kept for the next call.
  };

  static constexpr const char* kUnusable =
      "calls on a GPU that could not be used, as during a graph's capture";
  static constexpr const char* kSpecialResult =
      "calls that give a sparse or otherwise special tensor";
  static constexpr const char* kCannotBeRepeated = "calls that allocate, resize or communicate";
  static constexpr const char* kNoRoom = "calls whose arguments there was no memory to copy";

  static Running& running(const CheckedCall& call) { return state_of<Running>(call); }

  static void examine(const CheckedCall& call, Running& own) {
    BadCall bad{call.record, own.number};
    const char* skipped = reason_to_skip(call, own);
    const bool is_bad = !skipped && (find(call, own, kNan, bad) || find(call, own, kInf, bad));
    if (!skipped && !is_bad) skipped = own.doubt ? own.doubt : reason_to_doubt(call);
    // A search that the driver refuses finds nothing.
    const char* obstacle = is_bad || is_on_host(call) ? nullptr : devices.obstacle.load();
    for (Watch* watch : own.watches) {
      if (obstacle) watch->fail(obstacle);
      if (obstacle || skipped) {
        watch->skip(obstacle ? obstacle : skipped);
      } else {
        ++watch->examined;
      }
    }
    if (is_bad) report(call, own, bad, *own.innermost);
  }

  static void hand_over(const CheckedCall& call, Running& own, Watch& watch, Word number) {
    const auto has_moved = [](const Operand& input) { return !input.is_unmoved(); };
    const auto is_lazy = [](const Operand& result) { return result.is_lazy; };
    if (call.is_traced) return;
    const char* skipped = reason_to_skip(call, own);
    const bool has_lazy_result = std::any_of(call.results.begin(), call.results.end(), is_lazy);
    if (!skipped && (call.has_unreadable_result || has_lazy_result)) skipped = kSpecialResult;
    if (call.traits.makes_empty || call.traits.is_collective ||
        std::any_of(call.inputs.begin(), call.inputs.end(), has_moved)) {
      skipped = kCannotBeRepeated;
    }
    const bool has_to_be_pure = watch.hears_only_first_calls && own.may_have_effects;
    if (!skipped && has_to_be_pure) skipped = own.effects.judge_call(call, !is_on_host(call));
    if (skipped) return watch.skip(skipped);
    BadCall account{call.record, number, -1};
    account.effects = has_to_be_pure ? &own.effects : nullptr;
    report(call, own, account, watch);
  }

  // A watch that this thread began counts as further in than any other thread's.
  void choose_watches(const CheckedCall& call, Running& own) {
    if (call.traits.is_scope || call.traits.is_node || call.signature.computes_nothing) return;
    const auto is_own = [](const Watch* watch) {
      return pthread_equal(watch->owner, pthread_self());
    };
    const Locked locked(lock);
    for (Watch* watch : watches_) {
      if (watch->hears_only_first_calls && !watch->kinds.is_among_first(call)) continue;
      const Word number = watch->count(call.signature.text);
      if (number && watch->hears_every_call) own.comparers.emplace_back(watch, number);
      if (!number || watch->hears_every_call) continue;
      if (own.watches.empty() || is_own(watch) || !is_own(own.innermost)) {
        own.innermost = watch;
        own.number = number;
      }
      own.watches.push_back(watch);
    }
  }

  static void note_inner_effects(const CheckedCall& inner) {
    const CheckedCalls& calls = *own_log->checked;
    for (size_t at = 0; at < calls.position_of(inner); ++at) {
      const CheckedCall& outer = calls.calls[at];
      Running& own = running(outer);
      if (own.comparers.empty() || !own.watches.empty()) continue;
      if (inner.traits.is_collective) own.obstacle = kCannotBeRepeated;
      if (!own.may_have_effects) continue;
      if (inner.generator) own.obstacle = SideEffects::kRandom;
      for (const Operand& input : inner.inputs) {
        const bool is_written = inner.traits.is_operator && inner.may_write(input);
        if (is_written && is_kept_by(outer, input)) own.obstacle = SideEffects::kState;
      }
    }
  }

  // Whether the call has neither been given that tensor nor made it.
  static bool is_kept_by(const CheckedCall& call, const Operand& tensor) {
    const auto is_it = [&](const Operand& input) { return input.owner == tensor.owner; };
    return std::none_of(call.inputs.begin(), call.inputs.end(), is_it) &&
        !historian.is_made_since(tensor.owner, own_log->began[call.depth]);
  }

  static bool may_change(const CheckedCall& call, const Operand& input) {
    return std::any_of(call.inputs.begin(), call.inputs.end(), [&](const Operand& other) {
      return call.may_write(other) && other.view.overlaps(input.view);
    });
  }

  static bool keep_copy(Running& own, const Operand& operand) {
    const Bytes bytes = operand.view.bytes();
    if (own.rooms.size() == own.copies.size()) own.rooms.push_back({operand.device, {}});
    Room& room = own.rooms[own.copies.size()];
    if (room.device != operand.device || room.bytes.size < bytes.size) {
      if (room.bytes.start) room.device->free(room.bytes.start);
      const size_t size = round_up(bytes.size + bytes.size / 4, 64);
      char* start = operand.device->allocate(size);
      room = {operand.device, {start, start ? size : 0}};
    }
    if (!room.bytes.start) return false;
    operand.device->copy({room.bytes.start, bytes.size}, bytes.start);
    own.copies.push_back({bytes.start, bytes.size, room.bytes.start});
    return true;
  }

  // The memory that a watched call allocates for its results may hold NaN from an earlier use.
  static void keep_stale_values(const CheckedCall& allocation) {
    const CheckedCalls& calls = *own_log->checked;
    for (size_t at = 0; at < calls.position_of(allocation); ++at) {
      Running& outer = running(calls.calls[at]);
      if (outer.watches.empty()) continue;
      for (const Operand& fresh : allocation.results) {
        if (!can_hold_nan(fresh.view) || !fresh.device->is_usable()) continue;
        if (is_any(found_in(fresh))) keep_copy(outer, fresh);
      }
    }
  }

  // The copy is undefined if the generator is in use, perhaps by a call around this one.
  static at::Generator copy_generator(c10::Device device) try {
    at::Generator generator = at::globalContext().defaultGenerator(device);
    const std::unique_lock<std::mutex> guard(generator.mutex(), std::try_to_lock);
    return guard ? generator.clone() : at::Generator();
  } catch (const std::exception&) {
    return {};
  }

  static c10::intrusive_ptr<c10::TensorImpl> state_in(const at::Generator& generator) try {
    if (!generator.defined()) return {};
    return generator.unsafeGetGeneratorImpl()->get_state();
  } catch (const std::exception&) {
    return {};
  }

  static bool is_on_host(const CheckedCall& call) {
    const auto is_on_gpu = [](const Operand& operand) { return operand.device->is_gpu(); };
    return !call.has_unreadable_result && !(call.inputs.empty() && call.results.empty()) &&
        std::none_of(call.inputs.begin(), call.inputs.end(), is_on_gpu) &&
        std::none_of(call.results.begin(), call.results.end(), is_on_gpu);
  }

  static const char* reason_to_skip(const CheckedCall& call, const Running& own) {
    if (call.has_raised || std::uncaught_exceptions()) return "calls that raised an error";
    if (own.obstacle) return own.obstacle;
    if (own.has_nan_number && (call.traits.places_number || call.traits.is_foreign)) {
      return "calls that were given NaN as a number, perhaps to fill with";
    }
    for (const Operand& result : call.results) {
      if (!result.device->is_usable()) return kUnusable;
    }
    return nullptr;
  }

  // Why a call in which nothing was found does not count as examined, or null.
  static const char* reason_to_doubt(const CheckedCall& call) {
    if (call.has_unreadable_result) return kSpecialResult;
    bool has_floats = false;
    for (const auto* operands : {&call.results, &call.inputs}) {
      for (const Operand& operand : *operands) {
        const bool is_input = operands == &call.inputs;
        if (is_input && !(call.may_write(operand) && operand.is_unmoved())) continue;
        const c10::ScalarType type = operand.view.type();
        if (!c10::isFloatingType(type) && !c10::isComplexType(type)) continue;
        if (!can_hold_nan(operand.view)) return "calls with a type that the watch cannot read";
        // Writing NaN over NaN leaves no trace.
        if (is_input && count_in(operand, kNan)) {
          return "calls with NaN already in an argument that they may write";
        }
        has_floats = true;
      }
    }
    return has_floats ? nullptr : "calls that give no floating-point element";
  }

  // One that fails leaves an obstacle, which `end` counts.
  static Found found_in(const Operand& operand) {
    return devices.reductions.run(*operand.device, non_finite_search(operand.view)).found;
  }

  static Word count_in(const Operand& operand, Kind kind) {
    return can_hold_nan(operand.view) ? found_in(operand)[kind].count : 0;
  }

  static Operand as_it_was(const Running& own, Operand operand) {
    const Bytes bytes = operand.view.bytes();
    for (const Copy& copy : own.copies) {
      if (copy.original <= bytes.start && bytes.start + bytes.size <= copy.original + copy.size) {
        operand.view.start = copy.copy + (bytes.start - copy.original);
      }
    }
    return operand;
  }

  // Whether any of the operand's NaN, or of its Inf, was not in its place before.
  static bool has_new(const Running& own, const Operand& operand, Kind kind) {
    const Operand before = as_it_was(own, operand);
    if (before.view.start == operand.view.start || !count_in(before, kind)) return true;
    const size_t size = operand.view.bytes().size, width = real_view(operand.view).width;
    std::vector<char> now(size), then(size);
    if (!operand.device->read({operand.view.bytes()}, now.data()) ||
        !operand.device->read({before.view.bytes()}, then.data())) {
      return true;
    }
    const Test test = format_of(operand.view.dtype).test_for(kind);
    for (size_t at = 0; at < size; at += width) {
      Word bits = 0;
      std::memcpy(&bits, &now[at], width);
      if (test.passes(bits) && std::memcmp(&now[at], &then[at], width)) return true;
    }
    return false;
  }

  // The position of the first argument that held it before the call, or -1.
  static int64_t find_given(const CheckedCall& call, const Running& own, Kind kind) {
    for (const Operand& input : call.inputs) {
      const bool is_only_written = call.traits.overwrites && call.may_write(input);
      if (is_only_written || call.traits.ignores_values) continue;
      if (count_in(as_it_was(own, input), kind)) return input.argument;
    }
    return -1;
  }

  // NaN in a result is always bad. Inf is bad only if no input had any, as a mask does.
  static bool find(const CheckedCall& call, Running& own, Kind kind, BadCall& bad) {
    if (kind == kInf && own.has_infinite_number) return false;
    const Operand* holder = nullptr;
    for (const Operand& result : call.results) {
      if (holder || !count_in(result, kind)) continue;
      const auto shares = [&](const Operand& input) { return input.view.overlaps(result.view); };
      const bool is_given = std::any_of(call.inputs.begin(), call.inputs.end(), shares);
      if (is_given || has_new(own, result, kind)) {
        holder = &result;
      } else if (!runtime.fills_empty_tensors) {  // No arithmetic gives a filler's bits.
        own.doubt = "calls that seem to leave old NaN or Inf in a result; see --check memory";
      }
    }
    for (const Operand& input : call.inputs) {
      if (holder || !call.may_write(input) || !input.is_unmoved()) continue;
      if (count_in(input, kind) && has_new(own, input, kind)) holder = &input;
    }
    const bool gives_number = kind == kNan && call.has_nan_number && !own.has_nan_number;
    if (!holder && !gives_number) return false;
    bad.is_nan = kind == kNan;
    bad.count = holder ? count_in(*holder, kind) : 1;
    bad.is_complex = holder && c10::isComplexType(holder->view.type());
    bad.argument = holder ? holder->argument : -1;
    bad.given = find_given(call, own, kind);
    return kind == kNan || bad.given < 0;
  }

  static void report(
      const CheckedCall& call, const Running& own, BadCall& bad, const Watch& watch) {
    is_reporting = true;
    std::vector<CallResult> results;
    results.reserve(call.results.size());
    for (const Operand& result : call.results) {
      results.push_back({result.view, result.device->is_gpu()});
    }
    bad.results = results.data();
    bad.result_count = results.size();
    bad.copies = own.copies.data();
    bad.copy_count = own.copies.size();
    bad.gpu = own.gpu;
    c10::intrusive_ptr<c10::TensorImpl> states[2];
    for (size_t at = 0; at < 2; ++at) {
      states[at] = state_in(own.generators[at]);
      const auto state = states[at] ? operand_of(states[at].get(), -1) : std::nullopt;
      if (state) bad.random_states[at] = state->view.bytes();
    }
    deliver("watch", &bad, watch.on_bad_call);
    is_reporting = false;
  }

  std::vector<Watch*> watches_;  // Outermost first.
};

inline CallWatch& call_watch = runtime.make<CallWatch>();

}  // namespace gdb_torch
