// While a CUDA graph is captured, the NaN check's searches go into the graph. Their steps and
// arrivals go into its script, and are judged after each replay as if the calls had just been made.
#pragma once

#include <variant>

#include "checks/nan/sinks.h"

namespace gdb_torch {

using Pending = std::variant<std::shared_ptr<Step>, Arrival>;

// What a verdict of a script's has stood for in its graph's latest replay. Any other is itself.
inline VerdictPtr as_replayed(const VerdictPtr& verdict) {
  if (!verdict || !verdict->is_scripted) return verdict;
  return verdict->in_replay ? verdict->in_replay : all_finite();
}

struct Script {
  // A storage that the graph reads before it writes there.
  struct Given {
    Operand operand;
    VerdictPtr verdict;
    VerdictPtr of_other_graph;  // If another's result, it may have only its memory left.
  };

  // A storage that the graph writes, and that has outlasted the capture.
  struct Written {
    Operand operand;
    VerdictPtr verdict;
    std::shared_ptr<const Writer> writer;
  };

  std::vector<Pending> entries;
  std::vector<Given> given;
  std::vector<Written> written;
  bool is_whole = true;  // Otherwise a search is missing, and a replay counts as one call.

  void add(const std::shared_ptr<Step>& step, const Search* search) {
    --nan_coverage.examined;  // Each replay counts it.
    step->verdict->is_scripted = true;
    if (Verdict* part = step->verdict->of_last_part.get()) part->is_scripted = true;
    entries.emplace_back(step);
    if (!search) return;
    step->search = devices.reductions.put_in_graph(*step->operand.device, *search);
    step->is_searched = true;
    is_whole &= !step->search.has_failed;
  }

  // The graph must never be replayed again.
  void give_up_searches() {
    for (const Pending& entry : entries) {
      if (const auto* step = std::get_if<std::shared_ptr<Step>>(&entry)) {
        devices.reductions.take_from_graph((*step)->search);
      }
    }
  }
};

// Makes the steps of one replay from those of the script.
class Replay {
 public:
  explicit Replay(const CallRecord& call) : call_(call) {}

  // There is none if all is finite. The steps before it must have been judged.
  std::shared_ptr<Step> step_for(const Step& scripted) const {
    const Verdict& wanted = *scripted.verdict;
    const Reduction answer =
        scripted.is_searched ? devices.reductions.answer_in_graph(scripted.search) : Reduction{};
    if (scripted.is_searched) ++nan_coverage.examined;
    if (!answer.has_failed && !is_any(answer.found) && !passes_any_on(scripted)) {
      wanted.in_replay = nullptr;
      if (wanted.of_last_part) wanted.of_last_part->in_replay = nullptr;
      return nullptr;
    }
    const auto step = std::make_shared<Step>();
    step->call = call_for(*scripted.call);
    step->operand = scripted.operand;
    step->writer = writer_for(scripted.writer);
    step->inputs = inputs_for(scripted.inputs);
    step->before = as_replayed(scripted.before);
    step->inner = as_replayed(scripted.inner);
    step->sources = scripted.sources;
    std::copy_n(scripted.values, kMostCaptured, step->values);
    step->has_every_value = scripted.has_every_value;
    step->is_searched = scripted.is_searched;
    step->is_wider = scripted.is_wider;
    step->was_empty = scripted.was_empty;
    step->search = answer;
    wanted.in_replay = step->verdict = std::make_shared<Verdict>();
    step->verdict->is_from_parts = wanted.is_from_parts;
    if (wanted.of_last_part) {
      step->verdict->last_part = wanted.last_part;
      wanted.of_last_part->in_replay = step->verdict->of_last_part = std::make_shared<Verdict>();
    }
    return step;
  }

  std::shared_ptr<const Writer> writer_for(const std::shared_ptr<const Writer>& scripted) const {
    if (!scripted) return nullptr;
    const auto writer = std::make_shared<Writer>(*scripted);
    if (writer->call) writer->call = call_for(*writer->call);
    writer->given = inputs_for(writer->given);
    return writer;
  }

 private:
  static bool is_bad(const VerdictPtr& verdict) {
    return verdict && as_replayed(verdict)->is_bad();
  }

  static bool passes_any_on(const Step& scripted) {
    if (scripted.verdict->is_from_parts && is_bad(scripted.before)) return true;
    const auto is_bad_input = [](const Input& input) { return is_bad(input.verdict); };
    return !scripted.is_searched &&
        std::any_of(scripted.inputs.begin(), scripted.inputs.end(), is_bad_input);
  }

  static Inputs inputs_for(Inputs inputs) {
    for (Input& input : inputs) input.verdict = as_replayed(input.verdict);
    return inputs;
  }

  std::shared_ptr<const PastCall> call_for(const PastCall& scripted) const {
    const auto past = std::make_shared<PastCall>(scripted);
    CallRecord& record = *past->record.get();
    if (!record.captured) return past;
    record.step = call_.step + record.captured - 1;
    record.ordinal = call_.ordinal;
    return past;
  }

  const CallRecord& call_;
};

}  // namespace gdb_torch
