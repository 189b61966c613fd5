// What the checks need to know of a kind of call, from its signature and the table of operators.
#pragma once

#include <string_view>

#include "core/operator_table.h"

namespace gdb_torch {

// A signature's text has these four, with tabs between them.
struct SignatureParts {
  std::string_view kind, name, overload, arguments;
};

inline SignatureParts parts_of(std::string_view signature) {
  SignatureParts parts;
  for (std::string_view* part : {&parts.kind, &parts.name, &parts.overload, &parts.arguments}) {
    *part = signature.substr(0, signature.find('\t'));
    signature.remove_prefix(std::min(part->size() + 1, signature.size()));
  }
  return parts;
}

// core/operator_table.h explains those that have no comment here.
struct Traits {
  bool is_operator;  // The dispatcher runs it, so it has a schema.
  bool is_node;      // It is a node of autograd.
  bool accumulates_gradient;
  bool is_scope;      // It only has other calls inside it.
  bool is_compiled;   // It is a whole region of torch.compile's.
  bool is_generated;  // It is a kernel of torch.compile's.
  bool begins_capture, ends_capture, replays_graph;
  bool is_foreign;    // Its kernels are an extension's, and not torch's own.
  bool keeps_inputs;  // It is a compiled region or a collective that is known to change none.

  bool uses_library, is_collective, sends_nothing;
  bool makes_empty, makes_output, adopts_data, sets_data;
  bool ignores_values, overwrites, only_copies, converts, places_number, only_moves;
  bool is_for_each, is_elementwise, is_product, keeps_statistics, may_be_random;
  bool may_test_finiteness, gives_to_python, may_start_backward;
  bool takes_a_model, reads_only_sizes;
};

inline Traits traits_of(std::string_view signature) {
  const auto [kind, name, overload, arguments] = parts_of(signature);
  const OperatorFacts facts = facts_of(name, arguments);
  const auto has = [facts](OperatorFacts any) { return (facts & any) != 0; };

  Traits traits{};
  traits.is_operator = kind == "operator";
  traits.is_node = kind == "autograd";
  traits.accumulates_gradient = traits.is_node && fits(name, "*AccumulateGrad");
  traits.is_scope = kind == "scope" || (traits.is_node && !fits(name, "*CppNode*"));
  traits.is_compiled = kind == "scope" && fits(name, "compiled code*");
  traits.is_generated = kind == "triton" && fits(name, "triton_*");
  traits.begins_capture = kind == "graph" && name == "CUDAGraph.capture_begin";
  traits.ends_capture = kind == "graph" && name == "CUDAGraph.capture_end";
  traits.replays_graph = kind == "graph" && name == "CUDAGraph.replay";

  const bool is_own_operator = traits.is_operator && has(fact::kOwn);
  traits.is_foreign =
      !is_own_operator && !traits.is_scope && !traits.is_generated && kind != "graph";
  traits.uses_library = is_own_operator && has(fact::kUsesLibrary);
  traits.is_collective = is_own_operator && has(fact::kCollective);
  traits.sends_nothing = traits.is_collective && has(fact::kSendsNothing);
  const bool is_in_place = fits(name, "*_") || has(fact::kReceivesInPlace);
  if (traits.is_collective) traits.keeps_inputs = has(fact::kFunctional) && !is_in_place;
  if (traits.is_compiled) traits.keeps_inputs = arguments != "changed_inputs";

  traits.makes_empty = has(fact::kMakesEmpty);
  traits.makes_output = has(fact::kMakesOutput);
  traits.adopts_data = has(fact::kAdoptsData);
  traits.sets_data = has(fact::kSetsData);

  const bool is_out_form = fits(name, "aten::*") && fits(overload, "*out");
  traits.ignores_values = has(fact::kIgnoresValues);
  traits.overwrites = has(fact::kOverwrites | fact::kIgnoresValues) || is_out_form;
  traits.only_copies = has(fact::kOnlyCopies);
  traits.converts = name == "aten::to" || name == "aten::_to_copy";
  traits.places_number = has(fact::kPlacesNumber);
  traits.only_moves = has(fact::kOnlyMoves | fact::kOnlyCopies | fact::kPlacesNumber);

  traits.is_for_each = has(fact::kForEach);
  traits.is_elementwise = has(fact::kElementwise);
  traits.is_product = has(fact::kProduct);
  traits.keeps_statistics = has(fact::kKeepsStatistics) && !fits(name, "*backward*");
  traits.may_be_random = fits(name, "aten::*") && has(fact::kMayBeRandom);

  // A loss scaler may also find an overflow with a kernel of its own.
  traits.may_test_finiteness = traits.is_foreign || has(fact::kTestsFiniteness);
  traits.gives_to_python = has(fact::kGivesToPython);
  traits.may_start_backward = has(fact::kMayStartBackward);
  traits.takes_a_model = is_own_operator && (has(fact::kTakesAModel) || name == "aten::to");
  traits.reads_only_sizes = is_own_operator && has(fact::kOnlySizes);
  return traits;
}

}  // namespace gdb_torch
