// The NaN check. It searches what each call writes, and judges the results in order as they come
// in. It stops the program only when NaN or Inf gets to a loss, a gradient or a weight, or NaN to
// item().
#pragma once

#include <ATen/SequenceNumber.h>
#include <ATen/record_function.h>

#include <deque>
#include <map>

#include "nan_causes.h"
#include "python_calls.h"

namespace gdb_torch {

extern "C" {
extern const NanAccount* gdb_torch_nan;
}

class NanCheck final : public Check {
 public:
  std::mutex changing;
  bool expects_scaler = false;  // With a GradScaler, overflows are normal.

  // With no `on_stop`, the check stops the program itself.
  void switch_on(void (*on_stop)()) {
    const std::lock_guard<std::mutex> guard(changing);
    storages_.clear();
    on_stop_ = on_stop;
    is_on_ = true;
  }

  void switch_off() { is_on_ = false; }

  void begin(const CheckedCall& call) override {
    Running& own = running(call);
    own.inputs.clear();
    own.first_node = at::sequence_number::peek();
    own.node_run = 0;
    own.is_checked = is_on_;
    if (!is_on_ || call.signature.computes_nothing ||
        (call.traits.is_scope && !call.traits.is_node)) {
      return;
    }
    const std::lock_guard<std::mutex> guard(changing);
    if (call.traits.is_node) own.node_run = ++node_runs_;
    if (call.traits.is_scope && !call.traits.accumulates_gradient) return;
    if (call.traits.updates_scale) steps_.push_back({Step{}, Sink::kNone, true});
    own.past = nullptr;
    for (const Operand& input : call.inputs) own.inputs.push_back(input_of(call, own, input));
    launch();
    if (call.inputs.empty() || !own.inputs[0].verdict) return;
    const Operand& first = call.inputs[0];
    if (call.traits.gives_to_python) add_sink(first, Sink::kPython, own.inputs[0]);
    if (call.traits.accumulates_gradient) add_sink(first, Sink::kGradient, own.inputs[0]);
    if (call.traits.may_start_backward && first.requires_grad && first.view.count() == 1) {
      backward_.note();
      add_sink(first, Sink::kLoss, own.inputs[0]);
    }
    launch();
  }

  void end(const CheckedCall& call) override {
    Running& own = running(call);
    if (!own.is_checked) return;
    const bool has_made_nodes = own.first_node != at::sequence_number::peek();
    if (call.signature.computes_nothing && !has_made_nodes && !call.traits.makes_empty &&
        !call.traits.adopts_data) {
      return;
    }
    std::unique_lock<std::mutex> guard(changing);
    if (has_made_nodes) note_nodes(own);
    if (call.traits.makes_empty && !call.signature.written) {
      for (const Operand& result : call.results) remember(result, nullptr);
    } else if (call.traits.adopts_data) {
      for (const Operand& result : call.results) storages_.erase(result.owner);
    } else if (!call.signature.computes_nothing && !call.traits.is_scope) {
      add_results(call, own);
    }
    launch();
    settle(call.traits.gives_to_python ? Patience::kAsk : Patience::kNone);
    if (!call.has_raised) report(guard);
  }

  // The program is ending, or wants to know now. `result` may be null.
  void finish(c10::TensorImpl* result) {
    std::unique_lock<std::mutex> guard(changing);
    const auto operand = result ? operand_of(result, -1) : std::nullopt;
    if (operand && is_float(operand->view)) add_sink(*operand, Sink::kResult);
    launch();
    settle(Patience::kWait);
    report(guard);
  }

 private:
  enum class Patience { kNone, kAsk, kWait };

  struct Running {
    std::vector<Input> inputs;  // One for each of the call's. It has no verdict if it is no float.
    std::shared_ptr<PastCall> past;
    uint64_t first_node;
    Word node_run;
    bool is_checked;
  };

  struct Pending {
    Step step;
    Sink sink = Sink::kNone;
    bool ends_scaled_step = false;
  };

  struct Known {
    c10::weak_intrusive_ptr<c10::StorageImpl> owner;  // So no other storage gets its address.
    void* data;
    std::shared_ptr<const Verdict> verdict;  // It is null while the storage is yet to be written.
  };

  struct Node {
    uint64_t number = UINT64_MAX, thread;
    Site made;
  };

  static constexpr size_t kKeptNodes = 1 << 15;
  static constexpr Word kMostSkippedSteps = 30;

  static Running& running(const CheckedCall& call) { return state_of<Running>(call); }

  // An inner call has already taken those that it made.
  void note_nodes(const Running& own) {
    const uint64_t thread = at::RecordFunction::currentThreadId();
    const uint64_t end = at::sequence_number::peek();
    Site site;
    site.note();
    for (uint64_t number = std::max(own.first_node, end - std::min(end, kKeptNodes)); number < end;
         ++number) {
      Node& node = nodes_[number % kKeptNodes];
      if (node.number != number || node.thread != thread) node = {number, thread, site};
    }
  }

  std::shared_ptr<const PastCall> past_of(const CheckedCall& call, Running& own) {
    if (own.past) return own.past;
    own.past = std::make_shared<PastCall>();
    PastCall& past = *own.past;
    past.record.assign(call.record, call.record + call.record[kSize]);
    past.has_special_number = call.has_nan_number || call.has_infinite_number;
    const CheckedCalls& calls = *own_log->checked;
    for (size_t at = calls.position_of(call) + 1; at-- > 0 && !past.node;) {
      const CheckedCall& outer = calls.calls[at];
      if (!outer.traits.is_node) continue;
      past.node = outer.signature.text;
      past.node_run = running(outer).node_run;
      past.backward = backward_;
      const Node& node = nodes_[outer.node_number % kKeptNodes];
      if (node.number == outer.node_number && node.thread == outer.forward_thread) {
        past.forward = node.made;
      }
    }
    return own.past;
  }

  Known* find(const Operand& operand) {
    const auto found = storages_.find(operand.owner);
    return found != storages_.end() && found->second.data == operand.storage ? &found->second
                                                                             : nullptr;
  }

  void remember(const Operand& operand, std::shared_ptr<const Verdict> verdict) {
    const auto found = storages_.find(operand.owner);
    if (found != storages_.end()) {
      found->second.data = operand.storage;
      found->second.verdict = std::move(verdict);
      return;
    }
    if (storages_.size() > purge_at_) {
      for (auto entry = storages_.begin(); entry != storages_.end();) {
        entry = entry->second.owner.expired() ? storages_.erase(entry) : std::next(entry);
      }
      purge_at_ = 2 * storages_.size() + 1024;
    }
    const auto owner = c10::intrusive_ptr<c10::StorageImpl>::reclaim_copy(operand.owner);
    storages_.emplace(
        operand.owner,
        Known{
            c10::weak_intrusive_ptr<c10::StorageImpl>(owner), operand.storage, std::move(verdict)});
  }

  // An input that no call is known to have written is searched first. On the host that is done each
  // time, because NumPy may have written to it since.
  Input input_of(const CheckedCall& call, Running& own, const Operand& input) {
    if (!is_float(input.view) || call.traits.ignores_values) return {};
    const Known* known = find(input);
    if (known && known->verdict) return {known->verdict, input.is_whole()};
    const bool may_be_output = known ? call.may_write(input) : call.traits.is_generated;
    if (may_be_output || !input.view.has_no_gaps() || !input.device->is_usable()) return {};
    Step& step = add_step(past_of(call, own), input);
    step.is_data = true;
    const std::shared_ptr<const Verdict> verdict = step.verdict;
    start_search(step);
    if (input.device->is_gpu() && input.is_whole()) remember(input, verdict);
    return {verdict, true};
  }

  void add_results(const CheckedCall& call, Running& own) {
    if (own.inputs.size() != call.inputs.size()) return;
    const auto is_input = [&](const Operand& result) {
      const auto is_same = [&](const Operand& input) { return input.owner == result.owner; };
      return std::any_of(call.inputs.begin(), call.inputs.end(), is_same);
    };
    for (const Operand& result : call.results) {
      if (is_float(result.view) && !is_input(result)) add_result(call, own, result);
    }
    for (size_t at = 0; at < call.inputs.size(); ++at) {
      const Operand& input = call.inputs[at];
      // With no schema, a call that gives results is taken to write only to what is still empty.
      const bool is_kept =
          !call.traits.is_operator && !call.results.empty() && own.inputs[at].verdict;
      if (!is_float(input.view) || !call.may_write(input) || is_kept || !input.is_unmoved()) {
        continue;
      }
      add_result(call, own, input);
      if (input.is_weight && !call.depth && !call.traits.is_foreign && call.traits.is_operator) {
        add_sink(input, Sink::kWeight);
      }
    }
  }

  void add_result(const CheckedCall& call, Running& own, const Operand& result) {
    if (!result.device->is_usable()) return void(storages_.erase(result.owner));
    Step& step = add_step(past_of(call, own), result);
    bool are_inputs_whole = true;
    size_t captured = 0;
    step.has_every_source = call.traits.is_elementwise && !step.call->has_special_number;
    for (size_t at = 0; at < call.inputs.size(); ++at) {
      const Operand& input = call.inputs[at];
      const bool is_itself = input.owner == result.owner;
      if (call.traits.is_for_each && input.is_item && input.item != result.item) continue;
      if (!is_float(input.view) || (is_itself && call.traits.overwrites)) continue;
      are_inputs_whole &= own.inputs[at].is_exact() && input.view.dtype == result.view.dtype;
      if (own.inputs[at].verdict) step.inputs.push_back(own.inputs[at]);
      // An extension's input of the same size is likely to be what its element was made from.
      const bool is_alike = call.traits.is_foreign && input.view.count() == result.view.count();
      const bool may_capture =
          (call.traits.is_elementwise || is_alike) && !is_itself && captured < kMostCaptured;
      if (may_capture && (step.search.sources[captured] = source_of(input, result)).start) {
        step.source_arguments[captured] = input.argument;
        step.source_dtypes[captured++] = input.view.dtype;
      } else {
        step.has_every_source = false;
      }
    }
    const Known* before = result.is_whole() ? nullptr : find(result);
    if (before) step.rest = before->verdict;
    step.verdict->is_from_parts = !result.is_whole();
    remember(result, step.verdict);
    if (!(call.traits.only_copies && are_inputs_whole)) start_search(step);
  }

  // There is one if the input is laid out as the result is, or is a run of its dimensions.
  static Source source_of(const Operand& input, const Operand& result) {
    const View &from = input.view, &to = result.view;
    if (input.device != result.device || from.dims > to.dims || to.extent() != to.count()) {
      return {};
    }
    if (from.extent() == 1) return {from.start, 1, 1, from.width};
    Word repeats = 0, count = 1;
    for (size_t dim = 0; dim < from.dims; ++dim) {
      if (from.sizes[dim] == 1 || !from.strides[dim]) continue;
      const int64_t stride = to.strides[dim + to.dims - from.dims];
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

  Step& add_step(std::shared_ptr<const PastCall> call, const Operand& operand) {
    Step& step = steps_.emplace_back().step;
    step.number = ++step_count_;
    step.call = std::move(call);
    step.operand = operand;
    step.verdict = std::make_shared<Verdict>();
    return step;
  }

  void add_sink(const Operand& operand, Sink sink) {
    if (const Known* known = find(operand)) {
      add_sink(operand, sink, {known->verdict, operand.is_whole()});
    }
  }

  // A search of its own tells whether the verdict applies. On the host NumPy may have written to
  // it.
  void add_sink(const Operand& operand, Sink sink, const Input& input) {
    if (!input.verdict || !operand.device->is_usable()) return;
    Step& step = add_step(nullptr, operand);
    step.inputs.push_back(input);
    steps_.back().sink = sink;
    if (!input.is_exact() || !operand.device->is_gpu()) start_search(step);
  }

  void start_search(Step& step) {
    Search search = search_of(step.operand.view);
    std::copy_n(step.search.sources, kMostCaptured, search.sources);
    step.search = search;
    if (!step.operand.device->is_gpu()) {
      step.found = search_on_host(step.operand.view, search);
      return;
    }
    const int number = step.operand.device->index;
    GpuSearches& searches =
        gpus_.try_emplace(number, static_cast<CudaDevice&>(*step.operand.device)).first->second;
    if (!searches.is_ready) return;
    if (!unlaunched_.empty() &&
        (unlaunched_[0]->searches != &searches ||
         unlaunched_.size() == GpuSearches::kMostInALaunch)) {
      launch();
    }
    step.searches = &searches;
    unlaunched_.push_back(&step);
  }

  void launch() {
    if (unlaunched_.empty()) return;
    Search searches[GpuSearches::kMostInALaunch];
    for (size_t at = 0; at < unlaunched_.size(); ++at) searches[at] = unlaunched_[at]->search;
    GpuSearches::Ticket ticket = unlaunched_[0]->searches->start(searches, unlaunched_.size());
    for (Step* step : unlaunched_) step->ticket = {ticket.number++, ticket.stream};
    unlaunched_.clear();
    if (steps_.size() > GpuSearches::kSlots / 2) settle(Patience::kWait, GpuSearches::kSlots / 4);
  }

  // Judges the oldest steps, until only `kept` are left or one is not done.
  void settle(Patience patience, size_t kept = 0) {
    if (is_capturing || is_forked) patience = Patience::kNone;
    for (; steps_.size() > kept; steps_.pop_front()) {
      Pending& pending = steps_.front();
      Step& step = pending.step;
      if (step.searches && !is_forked) {
        if (!step.searches->is_known_to_be_done(step.ticket)) {
          if (patience == Patience::kNone ||
              (patience == Patience::kAsk && !step.searches->is_done(step.ticket))) {
            return;
          }
          step.searches->wait_for(step.ticket);
        }
        if (is_capturing && step.searches->has_found_any(step.ticket)) return;
        step.found = step.searches->take(step.ticket);
      }
      if (pending.ends_scaled_step) {
        end_scaled_step();
      } else if (pending.sink != Sink::kNone) {
        judge_sink(step, pending.sink);
      } else {
        judge(step, step.search.start != nullptr);
      }
    }
  }

  void judge_sink(const Step& step, Sink sink) {
    const Verdict& verdict = *step.inputs[0].verdict;
    const bool is_searched = step.search.start != nullptr;
    std::shared_ptr<const Cause> cause =
        !is_searched || step.found.nan_count ? verdict.nan : nullptr;
    if (!cause && sink != Sink::kPython && (!is_searched || step.found.inf_count)) {
      cause = verdict.inf;
    }
    if (!cause) return;
    // A program may well print a NaN of its own choosing, or keep a mask among its weights.
    const bool is_meant = cause->account.origin.making == Making::kFromAConstant;
    if (is_meant && (sink == Sink::kPython || sink == Sink::kWeight)) return;
    if (!expects_scaler || sink == Sink::kWeight) stop(cause, sink, step.operand.storage);
    if (sink == Sink::kGradient && !overflow_) overflow_ = cause;
  }

  // By then the scale has fallen a billionfold, so that no overflow explains it.
  void end_scaled_step() {
    skipped_steps_ = overflow_ ? skipped_steps_ + 1 : 0;
    if (skipped_steps_ == kMostSkippedSteps) stop(overflow_, Sink::kGradient, nullptr);
    overflow_ = nullptr;
  }

  void stop(const std::shared_ptr<const Cause>& cause, Sink sink, const void* storage) {
    if (found_) return;
    found_ = new Cause(*cause);
    found_->account.format = kNanFormat;
    found_->account.sink = sink;
    found_->account.sink_storage = storage;
    found_->account.skipped_steps = sink == Sink::kGradient ? skipped_steps_ : 0;
  }

  // The lock is let go first, because a signal's handler or the listener may call operators.
  void report(std::unique_lock<std::mutex>& guard) {
    if (!found_) return;
    settle(Patience::kWait);  // What follows from the same cause is not reported again.
    gdb_torch_nan = &std::exchange(found_, nullptr)->account;
    if (on_stop_) is_on_ = false;
    guard.unlock();
    if (!on_stop_) abort_for("NaN");
    on_stop_();
  }

  std::atomic<bool> is_on_{false};
  void (*on_stop_)() = nullptr;
  Cause* found_ = nullptr;
  std::unordered_map<c10::StorageImpl*, Known> storages_;
  size_t purge_at_ = 1024;
  std::deque<Pending> steps_;
  std::vector<Step*> unlaunched_;
  std::map<int, GpuSearches> gpus_;
  Node* const nodes_ = static_cast<Node*>(std::calloc(kKeptNodes, sizeof(Node)));
  Site backward_;
  Word step_count_ = 0, node_runs_ = 0, skipped_steps_ = 0;
  std::shared_ptr<const Cause> overflow_;
};

inline NanCheck* nan_check = nullptr;

inline void start_nan_check() {
  if (nan_check) return;
  add_check(nan_check = new NanCheck);
  const auto in_child = [] {
    nan_check->changing.unlock();
    is_forked = true;
  };
  pthread_atfork(
      [] { nan_check->changing.lock(); }, [] { nan_check->changing.unlock(); }, in_child);
}

}  // namespace gdb_torch
