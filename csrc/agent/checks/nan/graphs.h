// The NaN check's part in the capture and the replays of CUDA graphs. Hold a lock for every call.
#pragma once

#include "checks/nan/verdicts.h"

namespace gdb_torch {

class NanGraphs {
 public:
  explicit NanGraphs(Verdicts& verdicts) : verdicts_(verdicts) {}

  // CUDA does not know of the capture yet, so memory can still be allocated.
  void begin_capture() {
    end_capture();
    forget_dead_graphs();
    if (!devices.require(cuda_streams().is_found, kNoDriver)) return;
    const int gpu = cuda_streams().current(kCurrentDevice).device_index();
    devices.reductions.prepare_for_graphs(devices.gpu(gpu));
    const Locked locked(historian.lock);
    if (!historian.graphs.captured) return;
    queue_.script = &scripts_[historian.graphs.captured];
    storages_.is_in_capture = true;
  }

  // A capture runs nothing, so each storage gets back the verdict that it had.
  void end_capture() {
    Script* script = std::exchange(queue_.script, nullptr);
    if (!script) return;
    queue_.launch();
    storages_.is_in_capture = false;
    for (const auto& [_, before] : std::exchange(storages_.before_capture, {})) {
      Known* known = storages_.find(before.operand);
      if (!known) continue;
      if (before.has_changed(*known)) {
        script->written.push_back({before.operand, known->verdict, known->writer});
        known->in_graph = known->verdict;
      }
      known->verdict = before.known.verdict;
      known->labels = before.known.labels;
      known->writer = before.known.writer;
      known->replays = before.known.replays;
    }
  }

  void begin_replay(const CheckedCall& call) {
    Script* script = replayed_script();
    if (!script) return;
    for (const Script::Given& given : script->given) {
      const bool is_alive = storages_.find(given.operand);
      given.verdict->in_replay = is_alive ? verdicts_.of_input(call, given.operand).verdict
                                          : as_replayed(given.of_other_graph);
    }
  }

  // This waits for the replay, because the next one puts its answers in the same slots.
  void end_replay(const CheckedCall& call) {
    verdicts_.trail.note_replay();
    const Script* script = replayed_script();
    if (!script || !script->is_whole) {
      nan_coverage.skip("replays of CUDA graphs, of which only the results were searched");
      return script ? note_as_one_call(call, *script) : verdicts_.doubt_all_on_gpus();
    }
    devices.gpu(cuda_streams().current(kCurrentDevice).device_index()).wait_for_stream();
    queue_.settle(Waiting::kUntilOver);
    const Replay replay(*call.record);
    for (const Pending& entry : script->entries) {
      if (const Arrival* scripted = std::get_if<Arrival>(&entry)) {
        count_sink(scripted->sink);
        queue_.add(scripted->in_this_thread(as_replayed(scripted->verdict)));
      } else if (const auto step = replay.step_for(*std::get<std::shared_ptr<Step>>(entry))) {
        queue_.add_replayed(step);
      }
    }
    for (const Script::Written& each : script->written) {
      verdicts_.replace(each.operand, as_replayed(each.verdict), replay.writer_for(each.writer));
    }
  }

  // The graphs' searches have gone on while no one took their answers.
  void distrust_all() {
    end_capture();
    for (auto& [_, script] : scripts_) script.is_whole = false;
  }

 private:
  Script* replayed_script() {
    const auto found = scripts_.find(replayed_graph);
    return found == scripts_.end() ? nullptr : &found->second;
  }

  void note_as_one_call(const CheckedCall& call, const Script& script) {
    const auto writer = verdicts_.as_writer(call, Making::kComputed);
    for (const Script::Given& given : script.given) {
      writer->given.push_back({as_replayed(given.verdict), true, given.operand.view.count()});
    }
    for (const Script::Written& each : script.written) {
      verdicts_.replace(each.operand, nullptr, writer);
    }
  }

  static bool is_alive(Word graph) {
    const Locked locked(historian.lock);
    return historian.graphs.find(graph);
  }

  void forget_dead_graphs() {
    for (auto entry = scripts_.begin(); entry != scripts_.end();) {
      const bool is_kept = is_alive(entry->first);
      if (!is_kept) entry->second.give_up_searches();
      entry = is_kept ? std::next(entry) : scripts_.erase(entry);
    }
  }

  Verdicts& verdicts_;
  Storages& storages_ = verdicts_.storages;
  NanQueue& queue_ = verdicts_.queue;
  std::unordered_map<Word, Script> scripts_;  // By each graph's number.
};

}  // namespace gdb_torch
