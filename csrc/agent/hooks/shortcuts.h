// Keeps at::RecordFunction from reporting calls that would never explain anything. It reports each
// step of each operator, and that costs more than all that the agent does with the reports.
//
// Nothing is left out while anyone else listens, as the profiler does, or a breakpoint may need it.
#pragma once

#include <ATen/core/Tensor.h>
#include <ATen/ops/detach_ops.h>
#include <ATen/ops/item_ops.h>
#include <ATen/ops/t_ops.h>
#include <ATen/ops/transpose_ops.h>
#include <ATen/record_function.h>
#include <c10/util/ScopeExit.h>

#include "core/log.h"
#include "hooks/dispatcher.h"
#include "hooks/hooking.h"

namespace gdb_torch {

using StepCallbacks = decltype(at::getStepCallbacksUnlessEmpty(at::RecordScope::FUNCTION));

// That of the call which is running, or null.
inline Signature* innermost_kind(ThreadLog* log) {
  return log && log->depth && log->depth <= kDeepest ? &log->kinds[log->depth - 1] : nullptr;
}

// The dispatcher asks this before each operator.
[[gnu::flatten, gnu::hot]] inline StepCallbacks callbacks_unless_inside_a_leaf(
    at::RecordScope scope) {
  if (has_breakpoints()) return at::getStepCallbacksUnlessEmpty(scope);
  ThreadLog* log = own_log;
  const Signature* around = innermost_kind(log);
  const bool is_step = around && (around->is_leaf || around->origin == Origin::kTorch) &&
      is_at(newest_python_frame(), log->running[log->depth - 1]);
  const bool is_left_out = is_step && around->is_leaf && log->is_only_listener;
  StepCallbacks callbacks = is_left_out ? StepCallbacks() : at::getStepCallbacksUnlessEmpty(scope);
  if (!log || is_left_out) return callbacks;
  // Another may listen to operators, though not to the node that is asking.
  const bool may_be_alone = scope == at::RecordScope::FUNCTION || log->is_only_listener;
  log->is_only_listener = may_be_alone && callbacks && callbacks->callbacks_.size() == 1;
  if (log->is_in_safe_call && log->is_only_listener) return {};
  // Neither the history nor a check wants a step's results. The one listener may be another's.
  if (is_step && around->origin == Origin::kTorch && log->is_only_listener &&
      callbacks->callbacks_[0].start_ == on_operator_start) {
    callbacks->needs_outputs_ = false;
  }
  return callbacks;
}

// For as long as this lives, the running call counts as a leaf, if it is a node of autograd or one
// of torch's own operators. Their views are in neither the history nor a ring, so the only report
// that could name one is that of its own failure.
class UnheardView {
 public:
  // It must be a view that a plain tensor of so many dimensions always has.
  UnheardView(const at::Tensor& tensor, int64_t fewest_dims, int64_t most_dims) {
    ThreadLog* log = own_log;
    Signature* around = innermost_kind(log);
    if (!around || around->is_leaf) return;
    const bool is_unchecked_node = log->running[log->depth - 1].node && !runtime.checks_views;
    if (around->origin != Origin::kTorch && !is_unchecked_node) return;
    const c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
    if (!is_plain(impl) || impl->dim() < fewest_dims || impl->dim() > most_dims) return;
    around_ = around;
    around_->is_leaf = true;
  }

  UnheardView(const UnheardView&) = delete;
  UnheardView& operator=(const UnheardView&) = delete;

  ~UnheardView() {
    if (around_) around_->is_leaf = false;
  }

 private:
  Signature* around_ = nullptr;
};

inline at::Tensor unheard_detach(const at::Tensor& tensor) {
  const UnheardView view(tensor, 0, kMostDims);
  return at::_ops::detach::call(tensor);
}

inline at::Tensor unheard_t(const at::Tensor& tensor) {
  const UnheardView view(tensor, 0, 2);
  return at::_ops::t::call(tensor);
}

inline at::Tensor unheard_transpose(const at::Tensor& tensor, int64_t one, int64_t other) {
  const auto last_for = [](int64_t dim) {
    return std::min<int64_t>(dim < 0 ? ~dim : dim, kMostDims);
  };
  const UnheardView view(tensor, std::max(last_for(one), last_for(other)) + 1, kMostDims);
  return at::_ops::transpose_int::call(tensor, one, other);
}

// An optimiser reads each parameter's count of steps twice, which cannot fail.
inline c10::Scalar unheard_item(const at::Tensor& tensor) {
  c10::TensorImpl* impl = tensor.unsafeGetTensorImpl();
  ThreadLog* log = own_log;
  bool is_safe = log && is_plain(impl) && impl->is_cpu() && !impl->dim() &&
      !impl->storage_offset() && facts_of(impl).storage_bytes;
  for (Check* check = runtime.first_check; check && is_safe; check = check->next) {
    is_safe = !check->needs_item_of(impl);
  }
  if (!is_safe) return at::_ops::item::call(tensor);
  log->is_in_safe_call = true;
  const auto on_exit = c10::make_scope_exit([log] { log->is_in_safe_call = false; });
  return at::_ops::item::call(tensor);
}

// The engine of autograd sets this before and after each node, and torch then sorts all the
// listeners into their scopes anew. It notices a change of the global listeners by itself.
inline void set_listeners_if_changed(const at::RecordFunctionTLS& wanted) {
  const at::RecordFunctionTLS& present = at::get_record_function_tls_();
  const bool is_same = wanted.sorted_tls_callbacks_.empty() &&
      present.sorted_tls_callbacks_.empty() &&
      wanted.tls_record_function_enabled_ == present.tls_record_function_enabled_;
  if (!is_same) at::set_record_function_tls_(wanted);
}

// The engine of autograd puts a scope around each node, and is slow to make up its name.
inline void construct_unless_for_us(at::RecordFunction* place, at::RecordScope scope) {
  at::StepCallbacks callbacks = at::getStepCallbacks(scope);
  if (scope == at::RecordScope::FUNCTION && callbacks.callbacks_.size() == 1 && own_log &&
      own_log->is_only_listener) {
    callbacks.callbacks_.clear();
  }
  new (place) at::RecordFunction(std::move(callbacks));
}

inline void leave_out_steps_of_leaves() {
  const char* function = "_ZN2at27getStepCallbacksUnlessEmptyENS_11RecordScopeE";
  hook("/libtorch_cpu", function, callbacks_unless_inside_a_leaf);
}

inline void leave_out_scopes_of_nodes() {
  const char* function = "_ZN2at14RecordFunctionC1ENS_11RecordScopeE";
  hook("/libtorch_cpu", function, construct_unless_for_us);
  const char* setter = "_ZN2at24set_record_function_tls_ERKNS_17RecordFunctionTLSE";
  hook("/libtorch_cpu", setter, set_listeners_if_changed);
}

// hooks/dispatcher.h makes leaves of the nodes that do nothing else.
inline void leave_out_views() {
  runtime.leaves_out_views = true;
  hook("/libtorch_cpu", "_ZN2at4_ops6detach4callERKNS_6TensorE", unheard_detach);
  hook("/libtorch_cpu", "_ZN2at4_ops1t4callERKNS_6TensorE", unheard_t);
  hook("/libtorch_cpu", "_ZN2at4_ops13transpose_int4callERKNS_6TensorEll", unheard_transpose);
  hook("/libtorch_cpu", "_ZN2at4_ops4item4callERKNS_6TensorE", unheard_item);
}

}  // namespace gdb_torch
