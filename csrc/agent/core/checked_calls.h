// Hands each call to the checks that are switched on, with the tensors that it takes and gives.
// The steps inside one of torch's own operators are not handed on.
#pragma once

#include <c10/core/GeneratorImpl.h>

#include <cmath>
#include <memory>
#include <string_view>
#include <unordered_map>

#include "core/recorder.h"
#include "core/traits.h"
#include "core/views.h"

namespace gdb_torch {

inline bool is_wrapper(const c10::TensorImpl* impl) {
  constexpr c10::DispatchKeySet kWrappers(
      {c10::DispatchKey::Python, c10::DispatchKey::FuncTorchBatched,
       c10::DispatchKey::FuncTorchGradWrapper, c10::DispatchKey::Functionalize});
  return impl->key_set().has_any(kWrappers);
}

// Such as a fake tensor, which torch.compile traces with. That has the keys of a real device.
inline bool has_no_elements(const c10::TensorImpl* impl) {
  const c10::Storage& storage = impl->unsafe_storage();
  if (storage && storage.device_type() == c10::DeviceType::Meta) return true;
  return impl->key_set().has_backend(c10::BackendComponent::MetaBit);
}

struct CheckedCall {
  const void* owner;
  Signature signature;
  Traits traits;
  size_t depth;       // Its place among the thread's running calls.
  Check* last_check;  // Any later one was added after the call began.
  const CallRecord* record;
  std::vector<Operand> inputs, results;
  c10::GeneratorImpl* generator;  // The one among its arguments, or null.
  c10::DeviceIndex named_gpu;     // The one among its arguments, or kCurrentDevice, or kNoDevice.
  bool has_nan_number, has_infinite_number;  // Whether that is one of its arguments.
  bool has_raised;                           // Whether it has ended with a Python exception.
  uint64_t node_number, forward_thread;      // These identify a node of autograd.
  const char* unreadable_input;  // The kind of a floating-point input that has no operand, or null.
  bool has_unreadable_result;    // Whether a floating-point result has no operand.
  // A tensor such as a DTensor wraps plain ones, which only the calls inside this one get.
  bool has_wrapper, has_wrapped_weight, has_wrapped_loss;
  bool is_root_of_broadcast;  // Then it only sends its tensors.
  bool is_traced;  // Whether it, or a call inside it, was given a tensor with no elements.

  // A call with no schema may write to any of its arguments.
  bool may_write(const Operand& input) const {
    return !traits.is_operator || input.argument >= 64 || signature.written >> input.argument & 1;
  }

  // Whether it may depend on the input's elements.
  bool reads(const Operand& input) const {
    if (traits.ignores_values || traits.reads_only_sizes) return false;
    if (traits.takes_a_model && input.argument > 0) return false;
    return !(traits.overwrites && may_write(input));
  }

  // Calls `visit` with the position of each input that the result may be computed from. A call
  // that works item by item may have hundreds of inputs, which are in the order of their arguments.
  template <typename Visitor>
  void for_each_input_of(const Operand& result, Visitor visit) const {
    for (auto input = inputs.begin(); input != inputs.end();) {
      if (!traits.is_for_each || !input->is_item) {
        visit(input++ - inputs.begin());
        continue;
      }
      const auto is_in_list = [&](const Operand& each) { return each.argument == input->argument; };
      const auto is_earlier = [&](const Operand& each) { return each.item < result.item; };
      const auto end = std::partition_point(input, inputs.end(), is_in_list);
      const auto own = std::partition_point(input, end, is_earlier);
      if (own != end && own->item == result.item) visit(own - inputs.begin());
      input = end;
    }
  }

  // Whether the result is one of the inputs, or a view of one.
  bool has_input_under(const Operand& result) const {
    bool has_one = false;
    for_each_input_of(result, [&](size_t at) {
      has_one |= inputs[at].owner == result.owner && inputs[at].storage == result.storage;
    });
    return has_one;
  }

  // `item` is its position in a list, or else -1.
  void add(c10::TensorImpl* impl, int argument, int item) {
    std::vector<Operand>& operands = argument < 0 ? results : inputs;
    Operand& operand = operands.emplace_back();
    if (!describe(impl, argument, operand)) {
      operands.pop_back();
      return argument < 0 ? note_other_result(impl) : note_other_input(impl, argument);
    }
    if (operand.is_number && operand.view.type() == c10::ScalarType::Double) {
      add_number(field<double>(operand.view.start, 0));
    }
    operand.is_item = item >= 0;
    operand.item = item;
  }

  void add_number(double value) {
    has_nan_number |= std::isnan(value);
    has_infinite_number |= std::isinf(value);
  }

 private:
  void note_other_result(c10::TensorImpl* impl) {
    const c10::ScalarType type = c10::typeMetaToScalarType(impl->dtype());
    const bool is_floating = c10::isFloatingType(type) || c10::isComplexType(type);
    has_unreadable_result |= is_floating && (!is_plain(impl) || impl->numel());
  }

  void note_other_input(c10::TensorImpl* impl, int argument) {
    const c10::ScalarType type = c10::typeMetaToScalarType(impl->dtype());
    if (has_no_elements(impl)) {
      is_traced = true;
    } else if (is_wrapper(impl)) {
      has_wrapper = true;
      has_wrapped_loss |= impl->requires_grad();
      has_wrapped_weight |= argument < 64 && signature.written >> argument & 1 && is_weight(impl);
    } else if (!c10::isFloatingType(type) && !c10::isComplexType(type)) {
      return;
    } else if (!is_plain(impl)) {
      unreadable_input = "calls' sparse, nested or otherwise special tensors";
    } else if (!impl->is_cpu() && !impl->is_cuda()) {
      unreadable_input = "calls' tensors on devices other than the CPU and CUDA";
    }
  }
};

// One thread's running calls, outermost first.
struct CheckedCalls {
  CheckedCall calls[kDeepest];
  size_t count = 0;
  std::unordered_map<const char*, Traits> traits;
  std::vector<void*> states;  // See state_of.

  CheckedCall* innermost() { return count ? &calls[count - 1] : nullptr; }
  size_t position_of(const CheckedCall& call) const { return &call - calls; }
};

inline CheckedCalls& checked_calls() {
  ThreadLog& log = thread_log();
  if (!log.checked) log.checked = new CheckedCalls;
  CheckedCalls& own = *log.checked;
  while (own.count && own.innermost()->depth >= log.depth) --own.count;  // It has ended elsewhere.
  return own;
}

// What one check keeps for a running call. It is used again for the next call at the same depth.
template <typename State>
State& state_of(const CheckedCall& call) {
  static const size_t kind = runtime.kinds_of_call_state++;
  CheckedCalls& own = *own_log->checked;
  if (kind >= own.states.size()) own.states.resize(kind + 1);
  if (!own.states[kind]) own.states[kind] = new State[kDeepest];
  return static_cast<State*>(own.states[kind])[own.position_of(call)];
}

// Where the program is now.
inline Site current_site() {
  CheckedCalls& own = checked_calls();
  Site site;
  site.call = own.count ? own.innermost()->signature.text : nullptr;
  for (size_t at = 0; at + 1 < own.count; ++at) {
    const CheckedCall& outer = own.calls[at];
    if (outer.traits.is_foreign || (!site.around && outer.traits.is_scope)) {
      site.around = outer.signature.text;
    }
  }
  if (own.count) site.event = own.innermost()->record->event();
  site.frame_count = note_frames(newest_python_frame(), site.frames, kFramesOfASite);
  return site;
}

inline void keep_code_alive(const CallRecord& record) {
  for (size_t at = 0; at < record.frame_count; ++at) keep_code_alive(record.frames()[at].code);
}

// Call this once the call is in the log. `add_inputs` gets the CheckedCall.
template <typename AddInputs>
[[gnu::noinline]] void begin_checks(const Recorder& record, AddInputs add_inputs) {
  if (!runtime.is_checking || record.is_step() || own_log->depth > kDeepest) return;
  const size_t depth = own_log->depth - 1;
  CheckedCalls& own = checked_calls();
  if (own.count && own.innermost()->depth == depth) --own.count;
  CheckedCall& call = own.calls[own.count++];
  call.owner = own_log->owners[depth];
  call.signature = own_log->kinds[depth];
  auto known = own.traits.find(call.signature.text);
  if (known == own.traits.end()) {
    known = own.traits.emplace(call.signature.text, traits_of(call.signature.text)).first;
  }
  call.traits = known->second;
  call.depth = depth;
  call.record = &own_log->running[depth];
  keep_code_alive(*call.record);
  call.inputs.clear();
  call.results.clear();
  call.has_raised = call.has_nan_number = call.has_infinite_number = false;
  call.has_wrapper = call.has_wrapped_weight = call.has_wrapped_loss = false;
  call.unreadable_input = nullptr;
  call.generator = nullptr;
  call.named_gpu = kNoDevice;
  call.has_unreadable_result = call.is_traced = call.is_root_of_broadcast = false;
  add_inputs(call);
  if (call.has_wrapper) {  // The calls inside it do its work, so they are no mere steps.
    own_log->kinds[depth].is_leaf = false;
    if (call.signature.origin == Origin::kTorch) own_log->kinds[depth].origin = Origin::kScope;
  }
  for (Check* check = runtime.first_check; check; check = check->next) {
    call.last_check = check;
    if (!is_own_work() || check->hears_own_work) check->begin(call);
  }
}

// Call this while the call is still in the log.
template <typename AddResults>
[[gnu::noinline]] void end_checks(const void* owner, AddResults add_results) {
  if (!runtime.first_check) return;
  CheckedCalls& own = checked_calls();
  CheckedCall* call = own.innermost();
  if (!call || call->owner != owner) return;
  add_results(*call);
  for (Check* check = runtime.first_check;; check = check->next) {
    if (!is_own_work() || check->hears_own_work) check->end(*call);
    if (check == call->last_check) break;
  }
  if (--own.count) own.innermost()->is_traced |= call->is_traced;
}

}  // namespace gdb_torch
