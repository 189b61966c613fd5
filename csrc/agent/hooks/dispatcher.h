// Logs the dispatcher's operators and the nodes of autograd, through at::RecordFunction.
//
// torch's work between two calls drives this code out of the processor's caches. So what runs for
// every call is flattened into one piece, and what is large and rare is marked `noinline`.
#pragma once

#include <ATen/record_function.h>
#include <c10/core/impl/TorchDispatchModeTLS.h>
#include <torch/csrc/api/include/torch/version.h>

#include "core/breakpoints.h"
#include "history/collectives.h"

namespace gdb_torch {

[[gnu::flatten, gnu::hot]] inline void add_value(
    Recorder& record, const c10::IValue& value, bool is_item = false) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    tensor.defined() ? record.add_tensor(tensor.unsafeGetTensorImpl()) : record.add(Tag::kNone);
  } else if (value.isNone()) {
    record.add(Tag::kNone);
  } else if (value.isInt()) {
    record.add(Tag::kInt, value.toInt());
  } else if (value.isBool()) {
    record.add(Tag::kBool, value.toBool());
  } else if (value.isDouble()) {
    record.add_float(value.toDouble());
  } else if (value.isString()) {
    record.add_text(value.toStringRef().data(), value.toStringRef().size());
  } else if (value.isDevice()) {
    record.add_device(value.toDevice());
  } else if (value.isList() && !is_item) {
    const auto items = value.toListRef();
    const size_t kept = record.add_list(items.size());
    for (size_t position = 0; position < kept; ++position) add_value(record, items[position], true);
  } else {
    record.add(Tag::kOther);
  }
}

inline void add_operands(CheckedCall& call, const c10::IValue& value, int argument, int item = -1) {
  if (value.isTensor() && value.toTensor().defined()) {
    call.add(value.toTensor().unsafeGetTensorImpl(), argument, item);
  } else if (value.isDouble()) {
    call.add_number(value.toDouble());
  } else if (value.isGenerator()) {
    call.generator = value.toGenerator().unsafeGetGeneratorImpl();
  } else if (value.isDevice()) {
    if (value.toDevice().is_cuda()) call.named_gpu = value.toDevice().index();
  } else if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) add_operands(call, each, argument, ++item);
  }
}

template <typename Visitor>
void for_each_tensor_in(const c10::IValue& value, Visitor& visit) {
  if (value.isTensor() && value.toTensor().defined()) {
    visit(value.toTensor().unsafeGetTensorImpl());
  } else if (value.isList()) {
    for (const c10::IValue& each : value.toListRef()) for_each_tensor_in(each, visit);
  }
}

// The arguments have gone by the time that the call ends, so this is done as it begins.
inline void note_writes(const at::RecordFunction& call, Word written) {
  const CallRecord* record = record_for_history(&call);
  if (!record) return;
  const Locked locked(historian.lock);
  auto note = [&](c10::TensorImpl* tensor) { historian.note_write(tensor, *record); };
  for (const c10::IValue& value : call.inputs()) {
    if (written & 1) for_each_tensor_in(value, note);
    written >>= 1;
  }
}

inline void add_to_history(const at::RecordFunction& call) {
  if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) return;
  const CallRecord* record = record_for_history(&call);
  if (!record) return;
  historian.end(*record, call.seqNr(), [&](auto visit) {
    for (const c10::IValue& value : call.outputs()) for_each_tensor_in(value, visit);
  });
}

// Returns the number of the run, or 0 if its forward run is not known.
[[gnu::noinline]] inline Word begin_backward_run(const at::RecordFunction& node) {
  const Locked locked(historian.lock);
  RegionRun* run = historian.runs.begin_backward(node.seqNr(), node.forwardThreadId());
  if (!run) return 0;
  for (const c10::IValue& value : node.inputs()) {
    if (value.isTensor() && value.toTensor().defined()) {
      historian.runs.add_tensor(*run, value.toTensor().unsafeGetTensorImpl(), false);
    } else {
      Runs::add_value(*run, {Tag::kNone});
    }
  }
  return run->number;
}

// Such a node runs no kernel, and makes neither a storage nor a node.
inline bool only_makes_view(const at::RecordFunction& node, const Signature& signature) {
  if (!runtime.leaves_out_views || runtime.checks_views) return false;
  const auto inputs = node.inputs();
  if (inputs.size() != 1 || !inputs[0].isTensor() || c10::GradMode::is_enabled()) return false;
  const c10::TensorImpl* gradient = inputs[0].toTensor().unsafeGetTensorImpl();
  return is_plain(gradient) && (!signature.needs_contiguous || gradient->is_contiguous());
}

// `linear` has many steps. They are worth hearing only if one of them may refuse its arguments.
inline bool do_arguments_fit(const at::RecordFunction& linear) {
  const auto arguments = linear.inputs();
  const c10::TensorImpl* tensors[3] = {};
  for (size_t at = 0; at < std::size(tensors); ++at) {
    const bool is_given = arguments[at].isTensor() && arguments[at].toTensor().defined();
    if (is_given) tensors[at] = arguments[at].toTensor().unsafeGetTensorImpl();
    if (is_given && !is_plain(tensors[at])) return false;
  }
  const auto [input, weight, bias] = tensors;
  if (!input || !weight || !input->dim() || weight->dim() != 2) return false;
  const auto autocast =
      input->is_cpu() ? c10::DispatchKey::AutocastCPU : c10::DispatchKey::Autocast;
  const auto is_cast = [&](const c10::TensorImpl* tensor) {
    const bool has_such_a_type = tensor->dtype() == c10::kFloat || tensor->dtype() == c10::kHalf ||
        tensor->dtype() == c10::kBFloat16;
    return has_such_a_type && !c10::impl::tls_is_dispatch_key_excluded(autocast);
  };
  const auto is_like_input = [&](const c10::TensorImpl* other) {
    return other->device() == input->device() &&
        (other->dtype() == input->dtype() || (is_cast(other) && is_cast(input)));
  };
  const bool does_bias_fit =
      !bias || (is_like_input(bias) && bias->sizes() == weight->sizes().slice(0, 1));
  return input->sizes().back() == weight->sizes()[1] && is_like_input(weight) && does_bias_fit;
}

// torch.compile calls the operators on tensors with no elements as it compiles.
[[gnu::noinline]] inline void stop_unless_traced(const at::RecordFunction& call) {
  bool is_traced = false;
#if TORCH_VERSION_MAJOR * 100 + TORCH_VERSION_MINOR >= 204
  using Modes = c10::impl::TorchDispatchModeTLS;
  is_traced = Modes::get_mode(c10::impl::TorchDispatchModeKey::FAKE).has_value();
#endif
  auto look = [&](c10::TensorImpl* tensor) { is_traced |= has_no_elements(tensor); };
  for (const c10::IValue& value : call.inputs()) for_each_tensor_in(value, look);
  if (!is_traced) stop_at_start_if_wanted();
}

// A node of autograd has none.
inline void add_results(Recorder& record, const at::RecordFunction& call) {
  const std::vector<c10::IValue>& results = call.outputs();
  if (results.empty()) return;
  record.add_keyword("result");
  if (results.size() == 1) return add_value(record, results[0]);
  const size_t kept = record.add_list(results.size());
  for (size_t at = 0; at < kept; ++at) add_value(record, results[at], true);
}

[[gnu::flatten, gnu::hot]] inline std::unique_ptr<at::ObserverContext> on_operator_start(
    const at::RecordFunction& call) {
  if (call.isAsync()) return nullptr;
  ThreadLog& log = thread_log();
  if (!log.signatures) log.signatures = new Signatures();
  const Signature& signature = log.signatures->of(call);
  NodeId node;
  if (call.scope() == at::RecordScope::BACKWARD_FUNCTION) {
    node = {true, static_cast<Word>(call.seqNr()), call.forwardThreadId()};
  }
  Recorder record(log, &call, signature, 0, node);
  if (signature.is_node_of_view && only_makes_view(call, signature)) record.count_as_view();
  if (signature.is_linear && do_arguments_fit(call)) record.count_as_leaf();
  if (record.wants_arguments() || has_breakpoints()) {
    for (const c10::IValue& value : call.inputs()) add_value(record, value);
  }
  if (signature.is_regions_node) record.set_run(begin_backward_run(call));
  record.finish();
  if (has_breakpoints()) stop_unless_traced(call);
  if (signature.written) note_writes(call, signature.written);
  const bool is_root = signature.is_of_group && log.depth <= kDeepest &&
      collectives.add(call, log.running[log.depth - 1]);
  if (!runtime.is_checking) return nullptr;
  begin_checks(record, [&](CheckedCall& checked) {
    checked.is_root_of_broadcast = is_root && fits(signature.text, "*::broadcast_*");
    checked.node_number = call.seqNr();
    checked.forward_thread = call.forwardThreadId();
    int position = 0;
    for (const c10::IValue& value : call.inputs()) add_operands(checked, value, position++);
  });
  return nullptr;
}

[[gnu::flatten, gnu::hot]] inline void on_operator_end(
    const at::RecordFunction& call, at::ObserverContext*) {
  if (call.isAsync()) return;
  if (runtime.first_check) {
    end_checks(&call, [&](CheckedCall& checked) {
      for (const c10::IValue& value : call.outputs()) add_operands(checked, value, -1);
    });
  }
  add_to_history(call);
  if (has_breakpoints()) {
    const bool has_thrown = std::uncaught_exceptions() && call.outputs().empty();
    stop_at_end_if_wanted(&call, has_thrown, [&](Recorder& record) { add_results(record, call); });
  }
  end_call(&call);
}

// torch puts a range of its profiler around each optimiser's step.
inline void count_steps() {
  const auto on_end = [](const at::RecordFunction& range, at::ObserverContext*) {
    if (std::string_view(range.name()).rfind("Optimizer.step#", 0) != 0) return;
    historian.note_end_of_step();
    collectives.note_step();
  };
  at::addGlobalCallback(
      at::RecordFunctionCallback(nullptr, on_end).scopes({at::RecordScope::USER_SCOPE}));
}

inline void log_operators() {
  at::addGlobalCallback(
      at::RecordFunctionCallback(on_operator_start, on_operator_end)
          .needsInputs(true)
          .needsOutputs(true)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
}

}  // namespace gdb_torch
