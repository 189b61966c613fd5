// Gives each tensor that a call reads or writes its verdict. A verdict is used again only while
// nothing unheard can have written to the storage. Otherwise the tensor is searched anew.
#pragma once

#include "checks/nan/calls.h"
#include "checks/nan/queue.h"
#include "checks/nan/trail.h"

namespace gdb_torch {

// What the check keeps for a call while it runs.
struct NanCall {
  bool is_checked = false, has_inner_calls, has_had_sink, has_loss;
  uint64_t first_node;
  Word node_run, first_step;
  Inputs inputs;  // One for each of the call's. It has no verdict if it is not read.
  Inputs inner;   // For compiled code, the results of the extensions that it has called.
  std::vector<Link> links;
  std::vector<const Operand*> written;
  std::vector<std::shared_ptr<Step>> steps;
  std::shared_ptr<const PastCall> past;
  std::unique_ptr<Tracing> tracing;
};

inline NanCall& nan_call(const CheckedCall& call) { return state_of<NanCall>(call); }

// Hold a lock for every call.
class Verdicts {
 public:
  Storages storages;
  Trail trail{storages};
  NanQueue queue;
  Nodes nodes;
  Site backward;  // Where the latest backward pass was started.

  std::shared_ptr<const PastCall> past_of(const CheckedCall& call) {
    NanCall& own = nan_call(call);
    if (own.past) return own.past;
    storages.cite_inputs_of(call);
    const auto past = past_call_of(call);
    past->moment = trail.now();
    if (const CheckedCall* node =
            call.traits.is_node ? &call : call_around(call, &Traits::is_node)) {
      past->node = node->signature.text;
      past->node_run = nan_call(*node).node_run;
      past->backward = backward;
      if (const Nodes::Node* known = nodes.find(*node)) past->forward = known->made;
    }
    return own.past = past;
  }

  // The call itself, as what has written a storage that is searched only when it is next used.
  std::shared_ptr<Writer> as_writer(const CheckedCall& call, Making making) {
    const auto writer = std::make_shared<Writer>(Writer{making, {}, past_of(call)});
    for (const Input& input : nan_call(call).inputs) {
      if (input.verdict && input.verdict != all_finite()) writer->given.push_back(input);
    }
    return writer;
  }

  // A graph that has no script may write to any tensor on a GPU.
  void doubt_all_on_gpus() { ++replays_; }

  // For a storage that a graph's replay has written, if it is still alive.
  void replace(const Operand& operand, VerdictPtr verdict, std::shared_ptr<const Writer> writer) {
    Known* known = storages.find(operand);
    if (!known) return;
    known->verdict = std::move(verdict);
    known->writer = std::move(writer);
    known->labels = nullptr;
    known->replays = replays_;
    known->written_at = queue.step_count;
  }

  Input of_input(const CheckedCall& call, const Operand& input) {
    Known& known = storages.of(input);
    if (!queue.can_search(input)) return {};
    if (queue.is_scripted(input)) note_read_by_graph(input, known);
    const bool is_open = known.is_exposed || (!input.device->is_gpu() && is_borrowed(input)) ||
        call_around(call, &Traits::is_compiled);
    if (!is_open && is_current(known, input)) {
      const Verdict& verdict = *known.verdict;
      if (verdict.of_last_part && is_same_view(*verdict.last_part, input.view)) {
        return {verdict.of_last_part, true, input.view.distinct_count()};
      }
      return {known.verdict, input.is_whole(), input.view.distinct_count()};
    }
    const bool takes_all = input.is_whole() || (is_storage_cheap(input) && !is_open);
    const bool is_wider = takes_all && !input.is_whole();
    const VerdictPtr verdict =
        search_anew(&call, is_wider ? whole_storage(input) : input, {}, is_wider);
    if (takes_all) {
      known.verdict = verdict;
      known.replays = replays_;
      if (!call_around(call, &Traits::is_foreign)) known.writer = nullptr;
    }
    return {verdict, !is_wider, input.view.distinct_count()};
  }

  // The verdict is for just this view. `call` is null when no call is running.
  VerdictPtr search_anew(
      const CheckedCall* call, const Operand& operand, VerdictPtr before = {},
      bool is_wider = false) {
    ++nan_coverage.examined;
    if (is_finite_on_host(operand)) return all_finite();
    Known& known = storages.of(operand);
    const auto step = new_step(call ? past_of(*call) : outside_any_call(), operand);
    step->writer = writer_of(call, operand, known);
    step->inputs = step->writer->given;
    step->is_wider = is_wider;
    step->before = std::move(before);
    if (!step->before) step->before = known.verdict;
    queue.add(step, true);
    return step->verdict;
  }

  // Returns null if it is known at once to be finite.
  std::shared_ptr<Step> add_result(const CheckedCall& call, const Operand& result) {
    NanCall& own = nan_call(call);
    Known& known = storages.of(result);
    const bool is_whole = result.is_whole();
    if (!queue.can_search(result)) {
      known.verdict = nullptr;
      return nullptr;
    }
    ++nan_coverage.examined;
    const VerdictPtr before = known.verdict;
    const bool was_empty = known.writer && known.writer->making == Making::kUnwritten;
    const bool is_new_result = call.traits.is_foreign && result.argument < 0;
    const bool is_from_inside = is_new_result || known.written_at > own.first_step;
    if (is_whole) {
      known.writer = nullptr;
      known.replays = replays_;
    }
    if ((is_whole || !before || before == all_finite()) && is_finite_on_host(result)) {
      if (is_whole) known.verdict = all_finite();
      if (is_whole) known.labels = nullptr;
      return nullptr;
    }
    const auto step = new_step(past_of(call), result);
    (is_from_inside ? step->inner : step->before) = before;
    if (!is_whole) step->before = before;
    step->was_empty = was_empty;
    step->verdict->is_from_parts = !is_whole;
    if (!is_whole && result.device->is_gpu()) {
      step->verdict->last_part = std::make_shared<View>(result.view);
      step->verdict->of_last_part = std::make_shared<Verdict>();
    }
    const bool is_a_copy =
        add_inputs(call, *step) && (call.traits.only_copies || only_widens(call));
    queue.add(step, !(is_a_copy && result.device->is_gpu()));
    if (!is_whole && !before && !known.writer) known.writer = unseen();
    known.verdict = step->verdict;
    known.written_at = step->number;
    if (!is_from_inside) known.labels = nullptr;
    return step;
  }

  static std::shared_ptr<Writer> unseen() {
    return std::make_shared<Writer>(Writer{Making::kUnseen});
  }

 private:
  // Whether a search of all its storage costs little more than one of itself.
  static bool is_storage_cheap(const Operand& input) {
    constexpr size_t kSmall = 64 << 20;
    return input.storage_bytes <= std::max(kSmall, 16 * input.view.bytes().size);
  }

  // What it holds will be known only at each replay. A small part of a huge storage gets no
  // verdict then, so that the graph searches that part itself.
  void note_read_by_graph(Operand input, Known& known) {
    BeforeCapture& before = storages.before_capture.at(input.owner);
    if (before.is_read || before.has_changed(known)) return;
    before.is_read = true;
    if (is_storage_cheap(input)) {
      const auto verdict = std::make_shared<Verdict>();
      verdict->is_scripted = true;
      before.given = verdict;
      input.argument = -1;
      queue.script->given.push_back({input, verdict, known.in_graph});
    }
    replace(input, before.given, nullptr);
    known.written_at = 0;
  }

  // As autocast does to each gradient of a weight. That neither makes nor hides NaN or Inf.
  static bool only_widens(const CheckedCall& call) {
    if (!call.traits.converts || call.inputs.size() != 1 || call.results.size() != 1) return false;
    const Operand &from = call.inputs[0], &to = call.results[0];
    return is_float(from.view) && is_float(to.view) && from.view.width < to.view.width &&
        from.device == to.device;
  }

  static bool is_same_view(const View& one, const View& other) {
    return one.start == other.start && one.dtype == other.dtype && one.dims == other.dims &&
        std::equal(one.sizes, one.sizes + one.dims, other.sizes) &&
        std::equal(one.strides, one.strides + one.dims, other.strides);
  }

  static bool is_finite_on_host(const Operand& operand) {
    if (operand.device->is_gpu()) return false;
    return !is_any(devices.reductions.run(devices.host, non_finite_search(operand.view)).found);
  }

  // Writes to parts may have removed all that was bad, which only a search of the whole can show.
  bool is_current(const Known& known, const Operand& input) const {
    if (!known.verdict || known.writer) return false;
    if (input.device->is_gpu() && known.replays != replays_) return false;
    const Verdict& verdict = *known.verdict;
    return !(verdict.is_from_parts && verdict.is_bad() && input.is_whole());
  }

  static std::shared_ptr<Step> new_step(
      std::shared_ptr<const PastCall> call, const Operand& operand) {
    const auto step = std::make_shared<Step>();
    step->call = std::move(call);
    step->operand = operand;
    step->verdict = std::make_shared<Verdict>();
    return step;
  }

  static std::shared_ptr<const PastCall> outside_any_call() {
    const auto past = std::make_shared<PastCall>();
    CallRecord record{};
    record.size = kWordsOf<CallRecord>;
    record.signature = "scope\t\t\t";
    past->record = KeptRecord(record);
    return past;
  }

  std::shared_ptr<const Writer> writer_of(
      const CheckedCall* call, const Operand& operand, Known& known) {
    const bool is_data = known.writer ? known.writer->making == Making::kInTheData
                                      : is_borrowed(operand) && !operand.device->is_gpu();
    if (is_data) {
      if (!known.parcel && is_borrowed(operand)) known.parcel = parcel_of(operand);
      Writer writer = known.writer ? *known.writer : Writer{Making::kInTheData};
      writer.parcel = known.parcel;
      return std::make_shared<Writer>(writer);
    }
    if (known.writer) return known.writer;
    if (const CheckedCall* region = call ? call_around(*call, &Traits::is_compiled) : nullptr) {
      return as_writer(*region, Making::kComputed);
    }
    const auto writer = unseen();
    // An operator makes tensors inside itself that only its node of autograd gets to see.
    const CheckedCall* node = call ? call_around(*call, &Traits::is_node) : nullptr;
    if (const Nodes::Node* forward = node && !known.verdict ? nodes.find(*node) : nullptr) {
      writer->given = nodes.doubtful(*forward);
    }
    return writer;
  }

  // Returns whether each input is all of a storage, and of the result's type or one that fits in
  // it.
  bool add_inputs(const CheckedCall& call, Step& step) {
    NanCall& own = nan_call(call);
    const Operand& result = step.operand;
    bool are_whole = true;
    step.inputs = own.inner;
    step.has_every_value = call.traits.is_elementwise;
    call.for_each_input_of(result, [&](size_t at) {
      const Operand& input = call.inputs[at];
      const bool is_itself = input.owner == result.owner;
      if (call.traits.ignores_values || (call.traits.overwrites && call.may_write(input))) return;
      const bool is_alive = call.traits.is_operator || storages.find(input);
      Input& given = own.inputs[at];
      // On the host it is not too late to see that something unheard had written to it.
      const bool may_be_stale = !result.device->is_gpu() && given.verdict == all_finite();
      if (may_be_stale && !is_itself && !call.may_write(input) && storages.find(input)) {
        given = {search_anew(&call, input), true, given.count};
      }
      if (given.verdict) step.inputs.push_back(given);
      are_whole &= given.is_exact() && (input.view.dtype == result.view.dtype || only_widens(call));
      // An extension's input of the same size is likely to be what its element was made from.
      const bool is_alike =
          call.traits.is_foreign && given.verdict && input.view.count() == result.view.count();
      const bool is_wanted = (call.traits.is_elementwise || is_alike) && !is_itself && is_alive;
      if (!is_wanted || !capture(step, input)) step.has_every_value = false;
    });
    return are_whole;
  }

  Word replays_ = 0;
};

}  // namespace gdb_torch
