// The NaN check. It searches what each call writes, and follows each NaN and Inf from result to
// result. It stops the program only when one gets to a place where it matters.
#pragma once

#include "checks/nan/graphs.h"
#include "checks/nan/growth.h"

namespace gdb_torch {

class NanCheck final : public Check, public Part {
 public:
  Courier courier{};

  NanCheck() : Part(Level::kCheck) {}

  void switch_on(Listener on_mistake) {
    const Locked locked(lock);
    if (!is_on_) {
      graphs_.distrust_all();
      storages_.clear();
      queue_.forget();
      growths_.forget();
      gone_to_numpy_ = nullptr;
    }
    on_mistake_ = on_mistake;
    is_on_ = true;
  }

  void switch_off() { is_on_ = false; }

  void note_loan(c10::TensorImpl* impl, Loan loan) override {
    const auto operand = is_on_ && !thread_log().depth ? operand_of(impl, 0) : std::nullopt;
    if (!operand) return;
    const Locked locked(lock);
    const bool is_for_numpy = loan == Loan::kToNumpy;
    Known& known = storages_.of(*operand);
    known.is_exposed = true;
    const CausePtr nan = is_for_numpy && known.verdict ? known.verdict->causes[kNan] : nullptr;
    if (nan && nan->making() == Making::kComputed) {
      gone_to_numpy_ = std::make_shared<Verdict>(Verdict{true, false, {nan}});
    }
  }

  const NanAccount* latest_nan() {
    const Locked locked(lock);
    if (!queue_.latest_nan) return nullptr;
    if (runtime.fills_empty_tensors && queue_.latest_nan->calls.front()->is_opaque) {
      nan_coverage.seen.add("possible filler");
    } else if (queue_.latest_nan->may_be_stale) {
      nan_coverage.seen.add("possibly stale");
    }
    NanAccount& account = (new Cause(*queue_.latest_nan))->account;
    account.format = kNanFormat;
    return &account;
  }

  void begin(const CheckedCall& call) override {
    NanCall& own = nan_call(call);
    own.inputs.clear();
    own.inner.clear();
    own.links.clear();
    own.steps.clear();
    own.past = nullptr;
    own.first_node = at::sequence_number::peek();
    own.node_run = 0;
    own.has_inner_calls = own.has_had_sink = own.has_loss = false;
    own.is_checked = is_on_ && !is_left_to_outer_call(call);
    if (!own.is_checked) return;
    const CheckedCall* wrapper = call.has_wrapper ? nullptr : wrapper_around(call);
    const bool is_idle = call.signature.computes_nothing && !call.traits.sets_data;
    if ((is_idle && !wrapper) || (is_mere_scope(call) && !call.traits.is_node)) return;
    Guard guard(lock);
    storages_.sweep_before(call);
    if (is_first_after_backward()) catch_up(guard);
    own.is_checked = is_on_;  // A report may have switched it off.
    if (!own.is_checked) return;
    own.first_step = queue_.step_count;
    if (call.traits.begins_capture) graphs_.begin_capture();
    if (call.traits.ends_capture) graphs_.end_capture();
    if (call.traits.replays_graph) graphs_.begin_replay(call);
    if (call.traits.is_node) own.node_run = ++node_runs_;
    if (is_mere_scope(call) && !call.traits.accumulates_gradient) return;
    if (call.unreadable_input) nan_coverage.skip(call.unreadable_input);
    verdicts_.trail.link_inputs(call, own.links);
    for (const Operand& input : call.inputs) own.inputs.push_back(take_input(call, input));
    add_arrivals(guard, call, wrapper);
    queue_.launch();
    if (!is_idle && !is_mere_scope(call)) prepare_tracing(guard, call);
  }

  void end(const CheckedCall& call) override {
    NanCall& own = nan_call(call);
    const std::unique_ptr<Tracing> tracing = std::move(own.tracing);  // It outlasts the lock.
    if (!own.is_checked) return;
    const bool has_made_nodes = own.first_node != at::sequence_number::peek();
    const bool is_idle = call.signature.computes_nothing;
    if (is_idle && !has_made_nodes && !call.traits.makes_empty && !call.traits.adopts_data) return;
    Guard guard(lock);
    const bool is_judged = is_mere_scope(call) ? call.traits.accumulates_gradient : !is_idle;
    if (call.has_wrapper && is_judged && !own.has_inner_calls && !call.is_traced) {
      nan_coverage.skip("calls on tensor subclasses that hide their elements");
    }
    if (call.traits.adopts_data || (call.traits.makes_empty && !call.signature.written)) {
      note_new_memory(call);
    } else if (call.traits.is_collective) {
      note_collective(call);
    } else if (call.traits.replays_graph) {
      if (!call.has_raised) graphs_.end_replay(call);
    } else if (call.traits.begins_capture) {
      if (!devices.is_capturing) graphs_.end_capture();  // It has failed to begin.
    } else if (!is_idle && !is_mere_scope(call) && own.inputs.size() == call.inputs.size()) {
      add_results(guard, call, tracing.get());
    }
    if (!is_idle && !is_mere_scope(call)) verdicts_.trail.add(call, own.links);
    if (call.traits.makes_output) note_extensions_output(call);
    if (has_made_nodes) verdicts_.nodes.note(own.first_node, own.inputs);
    queue_.settle(call.traits.gives_to_python ? Waiting::kAskTheDriver : Waiting::kNever);
    // The backward pass would free the tensors that tell where a loss's NaN has come from.
    if (own.has_loss) queue_.settle(Waiting::kUntilOver);
    if (!call.has_raised) report(guard);
  }

  // The program is ending, or wants to know now. `result` must be finite, or else is null.
  void finish(c10::TensorImpl* result) {
    const auto operand = result ? operand_of(result, -1) : std::nullopt;
    Guard guard(lock);
    if (!is_on_) return;
    if (operand && can_hold_nan(operand->view)) {
      queue_.add({Arrival::kSink, verdicts_.search_anew(nullptr, *operand), Sink::kResult});
    }
    for (const Operand& weight : result ? std::vector<Operand>() : storages_.live_weights()) {
      if (!weight.device->is_usable()) continue;
      const VerdictPtr verdict = verdicts_.search_anew(nullptr, weight);
      queue_.add(
          {Arrival::kSink, verdict, Sink::kWeight, weight.storage, storages_.of(weight).weight});
    }
    queue_.settle(Waiting::kUntilOver);
    queue_.sinks.finish();
    report(guard);
  }

 private:
  using Guard = std::unique_lock<Lock>;

  static bool is_mere_scope(const CheckedCall& call) {
    return call.traits.is_scope && !call.traits.is_compiled;
  }

  // It is true once in each thread for each pass.
  static bool is_first_after_backward() {
    static thread_local Word passes_seen = 0;
    const Word passes = current_moment().passes;
    return passes != passes_seen && !is_in_backward() &&
        std::exchange(passes_seen, passes) != passes;
  }

  // Waits for a GPU's searches, so that a bad gradient stops the program before an optimiser
  // writes.
  void catch_up(Guard& guard) {
    queue_.settle(Waiting::kUntilOver);
    growths_.settle();
    report(guard);
  }

  // Compiled code and a collective each count as one call.
  static bool is_left_to_outer_call(const CheckedCall& call) {
    if (call_around(call, &Traits::is_compiled) && !call.traits.is_foreign) return true;
    return call_around(call, &Traits::is_collective) && !call.traits.is_collective;
  }

  // The outermost of the calls on wrappers that this one does the work of, or null.
  static const CheckedCall* wrapper_around(const CheckedCall& call) {
    const CheckedCall* found = nullptr;
    for (const CheckedCall* outer = &call; outer-- != own_log->checked->calls;) {
      if (is_mere_scope(*outer) && !outer->traits.is_node) continue;  // torch adds one here.
      const bool is_other_node = outer->traits.is_scope && !outer->traits.accumulates_gradient;
      if (!outer->has_wrapper || is_other_node) break;
      nan_call(*outer).has_inner_calls |= !call.inputs.empty();
      found = outer;
    }
    return found;
  }

  template <typename Work>
  void without_lock(Guard& guard, Work work) {
    queue_.launch();
    guard.unlock();
    try {
      work();
    } catch (const std::exception&) {  // Memory has run out, or an operator has refused the copies.
    }
    guard.lock();
  }

  static bool is_read(const CheckedCall& call, const Operand& input) {
    return !call.traits.ignores_values && !(call.traits.overwrites && call.may_write(input));
  }

  Input take_input(const CheckedCall& call, const Operand& input) {
    if (!can_hold_nan(input.view) || input.is_number) return {};
    Known& known = storages_.of(input);
    const bool is_empty = known.writer && known.writer->making == Making::kUnwritten;
    const bool is_written = call.may_write(input) || call.traits.is_collective;
    const bool is_output = is_empty && is_written && (is_opaque(call) || call.traits.is_collective);
    const bool is_used = is_read(call, input) && !is_output;
    // What lies around a part that is written must be known beforehand.
    const bool is_needed = is_used || (call.may_write(input) && !input.is_whole());
    const Input found = is_needed ? verdicts_.of_input(call, input) : Input{};
    if (input.is_weight && !known.weight) {
      known.weight = std::make_shared<Weight>(Weight{input, queue_.step_count, found.verdict});
    }
    return is_used ? found : Input{};
  }

  void add_arrivals(Guard& guard, const CheckedCall& call, const CheckedCall* wrapper) {
    if (call.inputs.empty()) return;
    NanCall& own = nan_call(call);
    const Operand& first = call.inputs[0];
    const size_t last = call.inputs.size() - 1;
    const bool is_first_inside = wrapper && !std::exchange(nan_call(*wrapper).has_had_sink, true);
    const bool may_be_loss = first.requires_grad || (wrapper && wrapper->has_wrapped_loss);
    if (call.traits.gives_to_python) add_sink(guard, call, first, own.inputs[0], Sink::kPython);
    if (call.traits.may_start_backward && may_be_loss && first.view.count() == 1) {
      verdicts_.backward = current_site();
      add_sink(guard, call, first, own.inputs[0], Sink::kLoss);
      own.has_loss = true;
      if (first.device->is_usable()) growths_.add_loss(first, call.record->event());
    }
    const CheckedCall* node = is_first_inside ? wrapper : &call;
    if (node->traits.accumulates_gradient) {
      const Operand& gradient = call.inputs[last];
      add_sink(guard, call, gradient, own.inputs[last], Sink::kGradient);
      if (gradient.device->is_usable()) {
        growths_.add_gradient(gradient, verdicts_.trail.writer_of(gradient));
      }
    }
    // Only the operator of torch's loss scaler is both.
    if (call.traits.is_for_each && call.traits.may_test_finiteness) growths_.is_scaled = true;
    if (call.traits.sets_data && first.is_weight && last && own.inputs[last].verdict) {
      if (!storages_.of(call.inputs[last]).weight) {
        Weight weight = *storages_.of(first).weight;
        weight.operand = call.inputs[last];
        storages_.of(weight.operand).weight = std::make_shared<Weight>(weight);
      }
      add_sink(guard, call, call.inputs[last], own.inputs[last], Sink::kWeight);
    }
    for (const Input& input : own.inputs) {
      if (input.verdict && call.traits.may_test_finiteness)
        queue_.add({Arrival::kTest, input.verdict});
    }
  }

  // A search of its own tells whether the storage's verdict applies to this view.
  void add_sink(
      Guard& guard, const CheckedCall& call, const Operand& operand, const Input& input,
      Sink sink) {
    if (!input.verdict || !queue_.can_search(operand)) return;
    const bool is_scripted = queue_.is_scripted(operand);
    if (!is_scripted) count_sink(sink);
    const auto labels = is_scripted ? nullptr : storages_.of(operand).labels;
    VerdictPtr verdict = input.verdict;
    const bool may_be_stale = !operand.device->is_gpu() && sink != Sink::kWeight;
    if (labels) {
      queue_.settle(Waiting::kUntilOver);
      without_lock(guard, [&] { verdict = narrowed(operand, verdict, *labels); });
    }
    if (!input.is_exact() || may_be_stale) verdict = verdicts_.search_anew(&call, operand, verdict);
    queue_.add({Arrival::kSink, verdict, sink, operand.storage, storages_.of(operand).weight});
  }

  void prepare_tracing(Guard& guard, const CheckedCall& call) {
    NanCall& own = nan_call(call);
    if (call.traits.is_collective || call.traits.gives_to_python || devices.is_capturing) return;
    const auto verdict_at = [&](size_t at) -> VerdictPtr {
      const Operand& input = call.inputs[at];
      const bool writes_a_part = call.may_write(input) && !input.is_whole();
      const VerdictPtr all = writes_a_part ? storages_.of(input).verdict : nullptr;
      return all ? all : own.inputs[at].verdict;
    };
    // A place that has made NaN before may be given some now, which must be told from its own.
    const auto site = gpu_among(call.inputs) && queue_.latest_nan ? queue_.sites.find(site_of(call))
                                                                  : queue_.sites.end();
    if (site != queue_.sites.end() && site->second.waits_left) queue_.settle(Waiting::kUntilOver);
    bool is_wanted = false;
    for (size_t at = 0; at < call.inputs.size() && !is_wanted; ++at) {
      const VerdictPtr verdict = verdict_at(at);
      if (!verdict || verdict == all_finite()) continue;
      const bool is_on_host = !call.inputs[at].device->is_gpu();
      if (is_on_host && !verdict->is_known) queue_.settle(Waiting::kUntilOver);
      // A copy from the host should not wait for the GPU because of a mask.
      is_wanted = is_worth_a_wait(*verdict) ||
          (is_on_host && verdict->is_bad() && !gpu_among(call.inputs) && !call.traits.is_compiled);
    }
    if (!is_wanted) return;
    queue_.settle(Waiting::kUntilOver);
    std::vector<Given> given;
    for (size_t at = 0; at < call.inputs.size(); ++at) {
      const VerdictPtr verdict = verdict_at(at);
      if (!verdict || !verdict->is_bad()) continue;
      const Operand& input = call.inputs[at];
      given.push_back(
          {input, verdict, storages_.of(input).labels, own.inputs[at].verdict != nullptr});
    }
    without_lock(guard, [&] { own.tracing = std::make_unique<Tracing>(call, std::move(given)); });
  }

  static Device* gpu_among(const std::vector<Operand>& operands) {
    for (const Operand& operand : operands) {
      if (operand.device->is_gpu()) return operand.device;
    }
    return nullptr;
  }

  void note_new_memory(const CheckedCall& call) {
    for (const Operand& result : call.results) {
      if (!can_hold_nan(result.view)) continue;
      Known& known = storages_.of(result);
      // set_ can make a view, and deepcopy calls it on a storage that it has filled.
      if (call.signature.written && (known.verdict || known.writer)) continue;
      const auto writer = std::make_shared<Writer>(Writer{Making::kInTheData});
      writer->made = current_site();
      if (call.traits.makes_empty) {
        writer->making = Making::kUnwritten;
      } else if (result.view.count() == 1 && !is_borrowed(result) && !call.signature.written) {
        writer->making = Making::kFromAConstant;  // It is a number in the program's own text.
      } else if (gone_to_numpy_ && !call.signature.written) {
        writer->given.push_back({gone_to_numpy_, false, 1});
      }
      known.verdict = nullptr;
      known.writer = writer;
    }
  }

  // Its kernels write to what it has had made, and no operator shows that.
  void note_extensions_output(const CheckedCall& call) {
    const CheckedCall* extension = call_around(call, &Traits::is_foreign);
    if (!extension || !nan_call(*extension).is_checked) return;
    for (const Operand& result : call.results) {
      if (!can_hold_nan(result.view)) continue;
      storages_.of(result).writer = verdicts_.as_writer(*extension, Making::kComputed);
    }
  }

  // It may write to any of its tensors, at any time until the program waits for it.
  void note_collective(const CheckedCall& call) {
    if (call.traits.sends_nothing) return;
    const char* signature = call.signature.text;
    const auto writer = verdicts_.as_writer(call, Making::kReceived);
    writer->parcel = std::hash<std::string_view>()(signature) + ++collectives_[signature];
    for (const Input& input : writer->given) {
      if (is_in_backward()) break;  // A gradient's NaN stops its own rank.
      queue_.add(
          {Arrival::kOtherProcess, input.verdict, Sink::kNone, nullptr, nullptr, writer->parcel});
    }
    for (const Operand& result : call.results) {
      if (can_hold_nan(result.view)) storages_.of(result).writer = writer;
    }
    for (const Operand& input : call.inputs) {
      Known* known = storages_.find(input);
      if (known && !call.traits.keeps_inputs) known->writer = writer;
    }
  }

  void find_written(const CheckedCall& call, std::vector<const Operand*>& written) {
    written.clear();
    const bool keeps_inputs = call.traits.is_compiled && call.traits.keeps_inputs;
    for (const Operand& input : call.inputs) {
      if (keeps_inputs || !Tracing::is_written(call, input)) continue;
      const bool is_copy_of_bytes = call.traits.overwrites && input.view.type() == c10::kByte;
      if (!storages_.find(input) && !is_copy_of_bytes) continue;
      // With no schema, a call that gives results is taken to leave alone what has a gradient.
      const bool has_results =
          !call.traits.is_operator && !call.traits.is_compiled && !call.results.empty();
      if (!(has_results && input.requires_grad) && !call.traits.is_node) written.push_back(&input);
    }
    for (const Operand& result : call.results) {
      const auto is_same = [&](const Operand* other) {
        return other->owner == result.owner && other->storage == result.storage;
      };
      const bool is_known = call.traits.is_compiled
          ? std::any_of(written.begin(), written.end(), is_same)
          : call.has_input_under(result);
      if (!is_known) written.push_back(&result);
    }
  }

  void add_results(Guard& guard, const CheckedCall& call, Tracing* tracing) {
    NanCall& own = nan_call(call);
    if (call.traits.is_compiled)
      nan_coverage.skip("runs of compiled code, of which only the results were searched");
    find_written(call, own.written);
    std::vector<std::shared_ptr<Step>>& steps = own.steps;
    bool is_on_gpu = false;
    for (const Operand* result : own.written) {
      is_on_gpu |= result->device->is_gpu();
      if (is_searched_later(call, *result)) continue;
      if (auto step = verdicts_.add_result(call, *result)) steps.push_back(std::move(step));
    }
    bool must_wait = tracing || (!steps.empty() && !is_on_gpu);
    if (!steps.empty() || is_opaque(call)) {
      SiteHistory& site = queue_.sites[own.past ? own.past->site : site_of(call)];
      ++site.runs;
      must_wait |= site.waits_left > 0 && !steps.empty();
      if (site.waits_left) --site.waits_left;
    }
    if (must_wait && !steps.empty()) queue_.settle(Waiting::kUntilOver);
    for (const auto& step : steps) {
      const bool may_trace = tracing && own.inner.empty() && !std::uncaught_exceptions();
      if (may_trace && step->verdict->is_known) refine(guard, call, *tracing, *step);
      step->forget_live_inputs();
      own.inputs.push_back({step->verdict, true, step->operand.view.count()});  // For its node.
      if (const CheckedCall* region = call_around(call, &Traits::is_compiled)) {
        nan_call(*region).inner.push_back(own.inputs.back());
      }
    }
    const auto is_early = [&](const auto& step) { return queue_.is_early_origin(*step); };
    if (std::any_of(steps.begin(), steps.end(), is_early)) {
      verdicts_.trail.copy_inputs(call, own.links);
    }
    steps.clear();
    for (const Operand* result : own.written) send_on(guard, call, *result);
  }

  // Returns true for what cannot be searched now, and leaves a note for its next use.
  bool is_searched_later(const CheckedCall& call, const Operand& result) {
    Device* from = result.device->is_gpu() ? nullptr : gpu_among(call.inputs);
    const bool is_in_flight = from && from->is_usable() && !from->is_idle(from->stream());
    Known* known = can_hold_nan(result.view) ? &storages_.of(result) : storages_.find(result);
    // A collective's own threads finish it with operators.
    const bool is_received = known && known->writer && known->writer->making == Making::kReceived;
    if (is_received && !call.record->frame_count && !is_in_backward()) return true;
    if (can_hold_nan(result.view) && !is_in_flight) return false;
    const auto writer = Verdicts::unseen();
    for (const Operand& input : call.inputs) {  // A storage is copied as bytes.
      const Known* source = input.owner == result.owner ? nullptr : storages_.find(input);
      if (!source || !source->verdict || source->verdict == all_finite()) continue;
      if (is_in_flight || call.traits.overwrites)
        writer->given.push_back({source->verdict, true, 1});
    }
    if (known || !writer->given.empty()) storages_.of(result).writer = writer;
    return true;
  }

  void refine(Guard& guard, const CheckedCall& call, Tracing& tracing, const Step& step) {
    Verdict verdict = *step.verdict;
    std::shared_ptr<const Labels> labels;
    bool is_refined = false;
    without_lock(guard, [&] {
      labels = tracing.refine(call, step, verdict);
      is_refined = true;
    });
    if (!is_refined) return;
    verdict.of_last_part = nullptr;  // The labels tell more.
    *step.verdict = verdict;
    if (labels) storages_.purge();  // Labels take memory until then.
    if (Known* known = storages_.find(step.operand); known && labels)
      known->labels = std::move(labels);
  }

  // What the call has written may be a weight, or be on its way to the parent process.
  void send_on(Guard& guard, const CheckedCall& call, const Operand& result) {
    Known* known = storages_.find(result);
    if (!known) return;
    const bool is_shared = (courier.is_in_child || runtime.is_forked_child) && is_borrowed(result);
    if (is_shared && !result.device->is_gpu()) {
      const bool is_copy = known->writer && !known->writer->given.empty();
      const VerdictPtr verdict = is_copy ? known->writer->given[0].verdict : known->verdict;
      if (verdict && verdict->is_bad()) {
        queue_.add(
            {Arrival::kOtherProcess, verdict, Sink::kNone, nullptr, nullptr, parcel_of(result)});
      }
    }
    const CheckedCall* wrapper =
        known->weight || result.argument < 0 ? nullptr : wrapper_around(call);
    if (wrapper && wrapper->has_wrapped_weight && result.argument == 0) {
      const NanCall& own = nan_call(call);
      const VerdictPtr born = own.inputs[result.is_item ? result.item : 0].verdict;
      known->weight = std::make_shared<Weight>(Weight{result, 0, born});
    }
    if (known->weight && result.argument >= 0 && !known->writer && can_hold_nan(result.view)) {
      add_sink(guard, call, result, {known->verdict, result.is_whole()}, Sink::kWeight);
    }
  }

  // The lock is let go first, because a signal's handler or Python may call operators.
  void report(Guard& guard) {
    Sinks& sinks = queue_.sinks;
    if (!sinks.found && sinks.outbox.empty()) return;
    if (on_mistake_ && sinks.is_found_for_another_thread()) return;
    if (sinks.found) queue_.settle(Waiting::kUntilOver);  // What follows is not reported again.
    const auto letters = std::exchange(sinks.outbox, {});
    const auto found = std::exchange(sinks.found, nullptr);
    if (found) verdicts_.trail.complete(found->account);
    if (found) growths_.complete(found->account);
    if (found) {
      carriers_ = storages_.carriers_of(found->step);
      found->account.carriers = carriers_.data();
      found->account.carrier_count = carriers_.size();
    }
    guard.unlock();
    for (const auto& letter : letters) {
      letter->account.format = kNanFormat;
      if (courier.leave && runtime.may_read_python) courier.leave(&letter->account, letter->parcel);
    }
    if (!found) return;
    NanAccount& account = (new Cause(*found))->account;
    account.format = kNanFormat;
    if (found->parcel && courier.fetch && runtime.may_read_python) {
      const bool may_be_late = found->making() == Making::kReceived;
      courier.fetch(found->parcel, may_be_late, &account);
      if (account.is_ordinary && account.sink == Sink::kPython) return;
    }
    gdb_torch_nan = &account;
    if (on_mistake_) is_on_ = false;  // Python's listener calls operators.
    deliver("NaN", &account, on_mistake_);
  }

  std::atomic<bool> is_on_{false};
  Listener on_mistake_ = nullptr;
  Verdicts verdicts_;
  NanGraphs graphs_{verdicts_};
  Growths growths_;
  Storages& storages_ = verdicts_.storages;
  NanQueue& queue_ = verdicts_.queue;
  std::unordered_map<const char*, Word> collectives_;  // How many there have been of each.
  std::vector<const void*> carriers_;                  // Those of the latest mistake.
  Word node_runs_ = 0;
  VerdictPtr gone_to_numpy_;  // The latest NaN that has. It may come back as data.
};

inline NanCheck& nan_check = runtime.make<NanCheck>();

}  // namespace gdb_torch
