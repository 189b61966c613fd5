// Follows a few parameters through the forward pass, to the call at which their graph is cut.
#pragma once

#include <unordered_map>

#include "checks/training/records.h"
#include "core/checked_calls.h"

namespace gdb_torch::training {

class Follower final : public Check, public Part {
 public:
  Way ways[kMostFollowed];

  Follower() : Part(Level::kCheck) { is_resting = true; }

  void follow(const Word* tensors, Word count) {
    const Locked locked(lock);
    traces_.clear();
    is_resting = count == 0;
    if (count) std::fill_n(ways, kMostFollowed, Way{});
    for (Word at = 0; at < std::min<Word>(count, kMostFollowed); ++at) {
      const std::optional<Operand> parameter =
          operand_of(field<c10::TensorImpl*>(tensors + at, 0), 0);
      if (parameter) trace_of(*parameter).in_graph |= Word{1} << at;
    }
  }

  void begin(const CheckedCall& call) override {
    Flow& flow = state_of<Flow>(call) = {};
    if (is_resting || !is_forward(call)) return;
    const Locked locked(lock);
    for (const Operand& input : call.inputs) {
      const auto found = traces_.find(input.owner);
      if (found != traces_.end() && call.reads(input)) take_in(flow, found->second, input, call);
    }
  }

  void end(const CheckedCall& call) override {
    Flow& flow = state_of<Flow>(call);
    if (is_resting || !(flow.in_graph || flow.cut_off)) return;
    const bool is_by_mode = !c10::GradMode::is_enabled(), gets_graph = gets_graph_later(call);
    if (is_by_mode && call.signature.written && !gets_graph) return;  // It updates a weight.
    const Locked locked(lock);
    const auto has_graph = [](const Operand& result) { return result.requires_grad; };
    const bool keeps_graph =
        gets_graph || std::any_of(call.results.begin(), call.results.end(), has_graph);
    if (keeps_graph && !gets_graph) note_cut(flow.cut_off, flow.cut, true);
    if (!keeps_graph && flow.in_graph) {
      flow.cut = {{}, call.record->event(), is_by_mode};
      if (!is_by_mode) note_cut(flow.in_graph, flow.cut, false);
    }
    for (const Operand& result : call.results) {
      Trace& trace = trace_of(result);
      if (result.requires_grad || gets_graph) {
        trace.in_graph |= flow.in_graph;
      } else if (!keeps_graph) {
        trace.cut_off |= flow.in_graph | flow.cut_off;
        trace.cut = flow.cut;
      }
    }
  }

 private:
  // What a call's inputs have come from. Each word has a bit for each parameter.
  struct Flow {
    Word in_graph = 0, cut_off = 0;
    Way cut{};
  };

  // A storage may have both a tensor with a graph, and its detached alias.
  struct Trace : Flow {
    WeakStorage owner;
  };

  static bool is_forward(const CheckedCall& call) {
    const auto is_node = [](const CheckedCall& outer) { return outer.traits.is_node; };
    const CheckedCall* outermost = own_log->checked->calls;
    return !call.traits.is_scope && !call.has_wrapper && !call.is_traced &&
        std::none_of(outermost, &call + 1, is_node);
  }

  Trace& trace_of(const Operand& operand) {
    const auto found = traces_.find(operand.owner);
    if (found != traces_.end()) return found->second;
    return traces_.emplace(operand.owner, Trace{{}, weak_reference_to(operand.owner)})
        .first->second;
  }

  template <typename Visitor>
  void for_each_way(Word parameters, Visitor visit) {
    for (; parameters; parameters &= parameters - 1) visit(ways[__builtin_ctzll(parameters)]);
  }

  // The forward of an autograd.Function runs with gradients off.
  static bool gets_graph_later(const CheckedCall& call) {
    const auto is_scope = [](const CheckedCall& outer) { return outer.traits.is_scope; };
    const CheckedCall* outermost = own_log->checked->calls;
    return !c10::GradMode::is_enabled() && std::any_of(outermost, &call, is_scope);
  }

  void take_in(Flow& flow, const Trace& trace, const Operand& input, const CheckedCall& call) {
    const Event now = call.record->event();
    if (input.requires_grad || gets_graph_later(call)) {
      flow.in_graph |= trace.in_graph;
      if (!c10::GradMode::is_enabled() && !gets_graph_later(call)) return;
      for_each_way(trace.in_graph, [&](Way& way) {
        if (!way.first_use.place) way.first_use = now;
      });
    } else if (!flow.cut_off) {
      flow.cut_off = trace.cut_off ? trace.cut_off : trace.in_graph;
      flow.cut = trace.cut_off ? trace.cut : Way{{}, now, false, true};
    }
  }

  // A cut may be only for a log. It is final if a later call takes what came of it into a graph.
  void note_cut(Word parameters, const Way& cut, bool is_final) {
    for_each_way(parameters, [&](Way& way) {
      if (!way.is_final) way = {way.first_use, cut.cut, cut.is_by_mode, cut.is_by_data, is_final};
    });
  }

  std::unordered_map<c10::StorageImpl*, Trace> traces_;
};

inline Follower& follower = runtime.make<Follower>();

}  // namespace gdb_torch::training
