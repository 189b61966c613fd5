// Hands each call to the checks that are switched on, with the tensors that it takes and gives.
// The steps inside one of torch's own operators are not handed on.
#pragma once

#include <memory>
#include <regex.h>
#include <string_view>
#include <unordered_map>

#include "log.h"
#include "views.h"

namespace gdb_torch {

// What the checks need to know of a kind of call.
struct Traits {
  bool is_foreign;    // Its kernels are an extension's, and not torch's or torch.compile's.
  bool is_operator;   // The dispatcher runs it, so it has a schema.
  bool is_scope;      // It only has other calls inside it.
  bool makes_empty;   // It gives memory that is yet to be written.
  bool makes_output;  // It is one with which extensions make their outputs.
  bool uses_library;  // It may hand memory to one that expects torch's usual alignment.
  bool gives_to_python, accumulates_gradient, may_start_backward, sums;
};

class Pattern {
 public:
  explicit Pattern(const char* text) { regcomp(&compiled_, text, REG_EXTENDED | REG_NOSUB); }
  bool is_in(const char* text) const { return !regexec(&compiled_, text, 0, nullptr, 0); }

 private:
  regex_t compiled_;
};

inline Traits traits_from(const char* signature) {
  static const Pattern is_torchs(
      "^(scope|graph|triton\ttriton_|operator\t(aten|prims?|_?c10d[a-z_]*|_?quantized[a-z_]*|mkl(dnn)?"
      "|mkldnn_prepacked|onednn|prepacked|sparse|inductor|profiler|fsdp|symm_mem|_dtensor)::)"),
      is_scope("^(scope|autograd)\t"), is_custom_node("^autograd\t[^\t]*CppNode"),
      is_operator("^operator\t"),
      makes_empty("\taten::((new_)?empty(_like|_strided|_permuted)?|resize_)\t"),
      makes_output("\taten::((new_)?(empty|zeros|full)(_like|_strided)?|resize_)\t"),
      uses_library(
          "^operator\t[^\t]*(conv|dnn|mkl|quantized|prepack|fft|linalg|mm\t|mm_|matmul|linear|attention"
          "|rnn|lstm|gru|sparse|batch_norm|ctc|svd|cholesky|solve|lu_|qr|eig)"),
      gives_to_python("\taten::(item|_local_scalar_dense|is_nonzero)\t"),
      accumulates_gradient("^autograd\t[^\t]*AccumulateGrad\t"), may_start_backward("\taten::ones_like\t"),
      sums("\taten::(sum|prod|mean)\t");
  const bool only_holds_calls = is_scope.is_in(signature) && !is_custom_node.is_in(signature);
  return {
      !only_holds_calls && !is_torchs.is_in(signature),
      is_operator.is_in(signature),
      only_holds_calls,
      makes_empty.is_in(signature),
      makes_output.is_in(signature),
      uses_library.is_in(signature),
      gives_to_python.is_in(signature),
      accumulates_gradient.is_in(signature),
      may_start_backward.is_in(signature),
      sums.is_in(signature)};
}

struct CheckedCall {
  const void* owner;
  Signature signature;
  Traits traits;
  size_t depth;  // Its place among the thread's running calls.
  Word* record;
  std::vector<Operand> inputs, results;
  bool has_nan_number;  // Whether NaN is one of its arguments.

  // A call with no schema may write to any of its arguments.
  bool may_write(const Operand& input) const {
    return !traits.is_operator || input.argument >= 64 || signature.written >> input.argument & 1;
  }

  void add(c10::TensorImpl* impl, int argument) {
    if (const auto operand = operand_of(impl, argument)) (argument < 0 ? results : inputs).push_back(*operand);
  }
};

class Check {
 public:
  virtual void begin(const CheckedCall& call) = 0;
  virtual void end(const CheckedCall& call) = 0;
};

inline auto* const checks = new std::vector<Check*>;

// One thread's running calls, outermost first.
struct CheckedCalls {
  CheckedCall calls[kDeepest];
  size_t count = 0;
  std::unordered_map<const char*, Traits> traits;
  void* of_memory_check = nullptr;  // What that keeps for each of them.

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

// Call this once the call is in the log. `add_inputs` gets the CheckedCall.
template <typename AddInputs>
void begin_checks(const Recorder& record, AddInputs add_inputs) {
  if (checks->empty() || record.is_step() || own_log->depth > kDeepest) return;
  const size_t depth = own_log->depth - 1;
  CheckedCalls& own = checked_calls();
  if (own.count && own.innermost()->depth == depth) --own.count;
  CheckedCall& call = own.calls[own.count++];
  call.owner = own_log->owners[depth];
  call.signature = own_log->kinds[depth];
  auto known = own.traits.find(call.signature.text);
  if (known == own.traits.end()) {
    known = own.traits.emplace(call.signature.text, traits_from(call.signature.text)).first;
  }
  call.traits = known->second;
  call.depth = depth;
  call.record = own_log->running + depth * kRecordWords;
  call.inputs.clear();
  call.results.clear();
  call.has_nan_number = false;
  add_inputs(call);
  for (Check* check : *checks) check->begin(call);
}

// Call this while the call is still in the log.
template <typename AddResults>
void end_checks(const void* owner, AddResults add_results) {
  if (checks->empty()) return;
  CheckedCalls& own = checked_calls();
  CheckedCall* call = own.innermost();
  if (!call || call->owner != owner) return;
  add_results(*call);
  for (Check* check : *checks) check->end(*call);
  --own.count;
}

}  // namespace gdb_torch
