// What the NaN check keeps of a call: where it was made, and where to find its inputs' values.
#pragma once

#include <ATen/SequenceNumber.h>

#include "checks/nan/tracing.h"

namespace torch::autograd {
const void* get_current_graph_task_nodes_in_graph();  // Its header is slow to compile.
}

namespace gdb_torch {

inline bool is_in_backward() { return torch::autograd::get_current_graph_task_nodes_in_graph(); }

// The innermost call around this one that has the trait, or null.
inline const CheckedCall* call_around(const CheckedCall& call, bool Traits::* trait) {
  for (const CheckedCall* outer = &call; outer-- != own_log->checked->calls;) {
    if (outer->traits.*trait) return outer;
  }
  return nullptr;
}

inline bool is_opaque(const CheckedCall& call) {
  const Traits& traits = call.traits;
  return traits.is_foreign || traits.is_compiled || traits.is_generated || traits.replays_graph;
}

inline Word site_of(const CheckedCall& call) {
  const CheckedCall* node = call_around(call, &Traits::is_node);
  constexpr Word kMixer = 0x9e3779b97f4a7c15;
  Word hash = reinterpret_cast<Word>(call.signature.text);
  if (node) hash += reinterpret_cast<Word>(node->signature.text) << 8;
  for (size_t at = 0; at < call.record->frame_count; ++at) {
    const Position position = call.record->frames()[at];
    hash = (hash * kMixer + position.code) * kMixer + position.instruction;
  }
  return hash;
}

// The forward call of each of the latest nodes of autograd.
class Nodes {
 public:
  struct Node {
    uint64_t number, thread;
    Site made;
  };

  // `tensors` are the call's inputs and results. An inner call has already taken its own nodes.
  void note(uint64_t first, const Inputs& tensors) {
    const uint64_t thread = at::RecordFunction::currentThreadId();
    const uint64_t end = at::sequence_number::peek();
    Site site;
    site = current_site();
    for (uint64_t number = std::max(first, end - std::min(end, kKept)); number < end; ++number) {
      Node& node = nodes_[number % kKept];
      if (node.number == number && node.thread == thread) continue;
      node = {number, thread, site};
      std::vector<Input>& kept = doubtful_[number % kKept];
      kept.clear();
      for (const Input& tensor : tensors) {
        if (tensor.verdict && tensor.verdict != all_finite()) kept.push_back(tensor);
      }
    }
  }

  const Node* find(const CheckedCall& node_call) const {
    const Node& node = nodes_[node_call.node_number % kKept];
    const bool is_same =
        node.number == node_call.node_number && node.thread == node_call.forward_thread;
    return is_same ? &node : nullptr;
  }

  // Those of the forward call's tensors that may have had NaN or Inf.
  Inputs doubtful(const Node& node) const {
    const std::vector<Input>& kept = doubtful_[&node - nodes_];
    return {kept.begin(), kept.end()};
  }

 private:
  static constexpr uint64_t kKept = 1 << 15;

  Node* const nodes_ = static_cast<Node*>(std::calloc(kKept, sizeof(Node)));
  std::vector<std::vector<Input>> doubtful_{kKept};
};

inline std::shared_ptr<PastCall> past_call_of(const CheckedCall& call) {
  const auto past = std::make_shared<PastCall>();
  past->record = KeptRecord(*call.record);
  past->site = site_of(call);
  past->is_in_backward = is_in_backward();
  past->has_number[kNan] = call.has_nan_number;
  past->has_number[kInf] = call.has_infinite_number;
  past->has_unread_input = call.unreadable_input;
  past->is_opaque = is_opaque(call);
  past->is_elementwise = call.traits.is_elementwise;
  past->is_product = call.traits.is_product;
  past->places_number = call.traits.places_number;
  past->only_moves = call.traits.only_moves;
  return past;
}

// There is one if the input is laid out as the result is, or is a run of its dimensions.
inline Source source_of(const Operand& input, const Operand& result) {
  const View &from = input.view, &to = result.view;
  if (input.device != result.device || from.dims > to.dims) return {};
  if (from.extent() == 1) return {from.start, 1, 1, from.width};
  if (to.extent() != to.count()) return {};
  Word repeats = 0, count = 1;
  for (size_t dim = 0; dim < from.dims; ++dim) {
    if (from.sizes[dim] == 1 || !from.strides[dim]) continue;
    const Word stride = to.strides[dim + to.dims - from.dims];
    const bool is_same_size = from.sizes[dim] == to.sizes[dim + to.dims - from.dims];
    if (!is_same_size || stride % from.strides[dim] ||
        (repeats && repeats != stride / from.strides[dim])) {
      return {};
    }
    repeats = stride / from.strides[dim];
    count *= from.sizes[dim];
  }
  return count == from.extent() ? Source{from.start, repeats, count, from.width} : Source{};
}

// There is one if the input's shape broadcasts to the result's.
inline std::unique_ptr<LiveInput> live_input(const Operand& input, const Operand& result) {
  const View &from = input.view, &to = result.view;
  if (input.device != result.device || from.dims > to.dims) return nullptr;
  for (size_t dim = 0; dim < from.dims; ++dim) {
    const int64_t size = from.sizes[dim];
    if (size != 1 && size != to.sizes[dim + to.dims - from.dims]) return nullptr;
  }
  return std::make_unique<LiveInput>(LiveInput{from, input.device});
}

// Has the step's search take the input's value at the first bad element. Returns whether it will.
inline bool capture(Step& step, const Operand& input) {
  const auto is_free = [](const Captured& value) { return value.argument < 0; };
  Captured* value = std::find_if(step.values, step.values + kMostCaptured, is_free);
  const bool is_complex =
      format_of(input.view.dtype).parts == 2 || format_of(step.operand.view.dtype).parts == 2;
  if (value == step.values + kMostCaptured || is_complex) return false;
  Word bits = 0;
  if (!input.device->is_gpu() && input.view.extent() == 1) {
    bits = bits_at(devices.host, input.view.start, input.view.width);
  } else {
    const ptrdiff_t at = value - step.values;
    step.sources[at] = source_of(input, step.operand);
    if (!step.sources[at].start) {
      step.live[at] = live_input(input, step.operand);
      if (!step.live[at]) return false;
    }
  }
  *value = {input.argument, input.view.dtype, 0, bits};
  return true;
}

}  // namespace gdb_torch
