// Finds two uses of the same memory, one of them a write, that nothing has put in order.
//
// A call is judged as it ends, since it may itself wait for what it needs. Its work counts as of
// its beginning, so that any wait inside it includes that.
#pragma once

#include "checks/streams/waits.h"
#include "checks/streams/works.h"

namespace gdb_torch::streams {

class StreamCheck final : public Check {
 public:
  StreamCheck() { needs_views = false; }

  bool needs_item_of(c10::TensorImpl* tensor) override {
    const auto operand = state.has_any_on_host ? operand_of(tensor, 0) : std::nullopt;
    if (!operand) return false;
    const Locked locked(state.lock);
    return state.on_host.has_any_of(*operand);
  }

  void begin(const CheckedCall& call) override {
    Running& own = state_of<Running>(call);
    own.began = ++state.now;
    own.latest_record = nullptr;
    own.has_inner_work = false;
    own.launches.clear();
    own.pinned.clear();
    const bool may_use_gpu = call.named_gpu != kNoDevice || has_gpu(call.inputs);
    if (may_use_gpu && (!is_listening_ || call.traits.is_foreign)) listen();
    own.storages.clear();
    own.habits = habits_of(call);
    const Doer doer = own.habits.doer;
    if (doer != Doer::kNobody && (may_use_gpu || state.has_any_on_host || doer != Doer::kTorch)) {
      for (const Operand& each : call.inputs) own.storages.push_back(weak_reference_to(each.owner));
    }
    if (call.traits.replays_graph) {
      ++replays_;
      state.counts.skip("replays of CUDA graphs");
    }
  }

  void end(const CheckedCall& call) override {
    Running& own = state_of<Running>(call);
    examine(call, own);
    own.storages.clear();
  }

  void examine(const CheckedCall& call, const Running& own) {
    const Habits& habits = own.habits;
    const bool makes_empty = call.traits.makes_empty && !call.signature.written;
    if (habits.doer == Doer::kNobody && !makes_empty) return;
    if (call.has_wrapper || call.is_traced || call.has_raised || std::uncaught_exceptions()) return;
    const bool uses_gpu = has_gpu(call.inputs) || has_gpu(call.results);
    if (!(uses_gpu || state.has_any_on_host || habits.doer == Doer::kCollective)) return;
    if (devices.is_capturing || devices.is_forked || is_librarys_thread(call)) return;
    if (Works::is_waiting) return;
    if (uses_gpu && !is_listening_) listen();
    const Locked locked(state.lock);
    if (makes_empty) return note_empty(call);
    if (!call.traits.makes_output) note_inner_work(call);
    Judged judged{call, habits, own};
    if (uses_gpu && !choose_stream(judged)) return;
    if (habits.doer == Doer::kExtension && !uses_gpu && judged.own.has_inner_work) return;
    judge_operands(judged);
    if (uses_gpu || habits.doer == Doer::kCollective) ++state.counts.examined;
    forget_what_is_over();
  }

  void note_launch(const void* kernel, void* handle) override {
    const CheckedCall* call = checked_calls().innermost();
    if (!call || !call->traits.is_foreign || devices.is_capturing) return;
    const Locked locked(state.lock);
    Stream& stream = state.stream(handle, cuda_streams().current(kCurrentDevice).device_index());
    const Time now = ++state.now;
    state.clocks.catch_up(stream, now);
    std::vector<Launch>& all = state_of<Running>(*call).launches;
    for (Launch& each : all) {
      if (each.stream == &stream) return void(each.last = now);
    }
    all.push_back({&stream, kernel, now, now, state.known_to(stream)});
  }

  // Triton and compiled code take the address of each tensor that they are given.
  void note_loan(c10::TensorImpl* tensor, Loan loan) override {
    const std::optional<Operand> operand = operand_of(tensor, 0);
    const CheckedCall* call = checked_calls().innermost();
    if (!operand || (call && !call->traits.is_scope) || !is_listening_) return;
    const bool is_on_gpu = operand->device->is_gpu();
    const Locked locked(state.lock);
    if (is_on_gpu && loan == Loan::kAddress) {
      Shadow& shadow = state.on_gpus.of(*operand, {});
      shadow.is_lent = true;
      shadow.made_empty_at = 0;
    } else if (!is_on_gpu && loan == Loan::kToNumpy && !state.early_array) {
      if (const auto race = race_of_python(*operand, "method\tnumpy()\t\t")) {
        state.early_array = kept_safe(*race);
      }
    }
  }

  static void on_list(c10::TensorImpl* tensor) {
    const std::optional<Operand> operand = operand_of(tensor, 0);
    if (!operand || operand->device->is_gpu() || is_own_work()) return;
    const Locked locked(state.lock);
    if (const auto race = race_of_python(*operand, "method\ttolist()\t\t")) stop_for(*race);
  }

  // The allocator that is in use gives no memory out again so soon. torch's would give it to the
  // stream's next tensor of that size, unless `record_stream` has kept it back.
  void note_release(Bytes memory, void* stream, const std::vector<void*>& recorded) override {
    const Locked locked(state.lock);
    Spare spare{memory.start};
    for (const Access& access : state.on_gpus.take(memory)) {
      void* handle = state.clocks.streams[access.number].handle;
      const bool is_kept_back = std::count(recorded.begin(), recorded.end(), handle);
      if (!is_kept_back && !state.is_over(access)) spare.accesses.push_back(access);
    }
    if (!spare.accesses.empty()) spares_[{stream, memory.size}] = std::move(spare);
  }

  void note_allocation(Bytes memory, void* stream) override {
    const Locked locked(state.lock);
    auto spare = spares_.extract({stream, memory.size});
    std::vector<Access> inherited;
    if (spare) inherited = std::move(spare.mapped().accesses);
    for (Access& access : inherited) {
      access.footprint.span.start += memory.start - spare.mapped().start;
      access.is_supposed = true;
    }
    state.on_gpus.leave(memory, std::move(inherited));
  }

 private:
  // A call, with how its work on a GPU is done.
  struct Judged {
    const CheckedCall& call;
    const Habits& habits;
    const Running& own;
    Stream* stream = nullptr;  // With none, it is the current one of each tensor's GPU.
    const Launch* launch = nullptr;
    bool is_stray = false;  // Whether that is on the default stream, and another is current.
    mutable Stream* current = nullptr;

    Stream& stream_for(int device) const {
      if (stream) return *stream;
      if (!current || current->device != device) current = &state.current_stream(device);
      return *current;
    }
  };

  struct Spare {
    char* start;
    std::vector<Access> accesses;
  };

  void listen() {
    Waits::listen();
    is_listening_ = true;
  }

  static bool has_gpu(const std::vector<Operand>& operands) {
    const auto is_on_gpu = [](const Operand& each) { return each.device->is_gpu(); };
    return std::any_of(operands.begin(), operands.end(), is_on_gpu);
  }

  // Such as one of gloo's, which puts a collective's result in place. Autograd's run nodes.
  static bool is_librarys_thread(const CheckedCall& call) {
    const auto is_node = [](const CheckedCall& outer) { return outer.traits.is_node; };
    const CheckedCall* outermost = own_log->checked->calls;
    return !call.record->frame_count && std::none_of(outermost, &call + 1, is_node);
  }

  static void note_inner_work(const CheckedCall& call) {
    for (const CheckedCall* outer = own_log->checked->calls; outer != &call; ++outer) {
      state_of<Running>(*outer).has_inner_work = true;
    }
  }

  void note_empty(const CheckedCall& call) {
    for (const Operand& fresh : call.results) {
      if (!fresh.device->is_gpu()) continue;
      state.on_gpus.of(fresh, call.record->event()).made_empty_at = replays_ + 1;
    }
  }

  // Returns false if it is not known which stream does the call's work.
  static bool choose_stream(Judged& judged) {
    const Running& own = judged.own;
    if (judged.habits.doer == Doer::kCollective) judged.stream = own.latest_record;
    if (judged.habits.doer != Doer::kExtension) return true;
    if (own.launches.empty()) {
      if (own.has_inner_work) return false;
      state.counts.skip("calls of extensions in which no launch was seen");
      Waits::believe_idle_streams();
      return false;
    }
    const Stream& current = state.current_stream(own.launches[0].stream->device);
    for (const Launch& each : own.launches) {
      const bool is_stray = !each.stream->handle && current.handle;
      if (is_stray || own.launches.size() == 1) {
        judged.launch = &each;
        judged.stream = each.stream;
        judged.is_stray = is_stray;
        return true;
      }
    }
    state.counts.skip("calls of extensions that launch on several streams");
    return false;
  }

  void judge_operands(const Judged& judged) {
    const CheckedCall& call = judged.call;
    const Habits& habits = judged.habits;
    const auto is_new = [&](const Operand& result) { return !call.has_input_under(result); };
    const bool has_new = std::any_of(call.results.begin(), call.results.end(), is_new);
    const bool only_gives_views = !has_new && !habits.written && !(habits.facts & kAnswers);
    if (habits.doer == Doer::kTorch && only_gives_views) return;
    const bool is_others = habits.doer == Doer::kExtension || habits.doer == Doer::kTriton;
    for (size_t at = 0; at < judged.own.storages.size(); ++at) {
      const Operand& input = call.inputs[at];
      const bool is_written =
          input.argument < 64 && habits.written >> input.argument & 1 && !call.is_root_of_broadcast;
      if (input.is_number || !(is_written || call.reads(input))) continue;
      if (judged.own.storages[at].expired() || !input.is_unmoved()) continue;
      const bool is_indexed = habits.facts & kUsesPart && input.argument == 0;
      judge(judged, input, is_written, is_others || is_indexed);
    }
    for (const Operand& result : call.results) {
      if (is_new(result) && habits.doer != Doer::kCollective) judge(judged, result, true, false);
    }
  }

  void judge(const Judged& judged, const Operand& operand, bool is_write, bool is_partial) {
    const CheckedCall& call = judged.call;
    Access access{
        Footprint(operand.view), judged.own.began, Actor::kStream, 0, is_write, is_partial};
    access.is_collective = judged.habits.doer == Doer::kCollective;
    access.event = call.record->event();
    access.signature = call.signature.text;
    access.stray_kernel = judged.is_stray ? judged.launch->kernel : nullptr;
    if (operand.device->is_gpu()) return judge_on_gpu(judged, operand, access);
    for (const auto& [address, stream] : judged.own.pinned) {
      if (address == operand.view.start) return judge_copy(operand, *stream, access);
    }
    access.actor = access.is_collective ? Actor::kCollective : Actor::kHost;
    if (access.is_collective) Works::latest.emplace_back(operand, access);
    if (!state.on_host.has_any_of(operand)) return;
    const Shadow& shadow = state.on_host.of(operand, access.event);
    if (const Access* rival = state.rival_of(access, shadow, {}, true)) {
      stop_for(state.race_of(*rival, access, operand));
    }
  }

  void judge_on_gpu(const Judged& judged, const Operand& operand, Access& access) const {
    Stream& stream = judged.stream_for(operand.device->index);
    const Launch* launch = judged.launch;
    Shadow& shadow = state.on_gpus.of(operand, access.event);
    shadow.is_lent |= !operand.owner->resizable();  // It is another library's memory.
    access.number = stream.number;
    // With no schema, only a tensor that is yet to be written is known to be an output.
    const bool is_output = access.is_partial && shadow.made_empty_at == replays_ + 1;
    if (is_output || (access.is_write && judged.call.traits.is_generated)) {
      access.is_write = true;
      access.is_partial = false;
    }
    // A group's first collective waits for the GPU as it connects, before it does its work.
    if (access.is_collective && judged.stream) access.time = judged.own.recorded_at;
    if (launch) {
      const auto is_later = [&](const Access& each) { return each.time > launch->last; };
      if (std::any_of(shadow.accesses.begin(), shadow.accesses.end(), is_later)) return;
      access.time = launch->first;
    } else {
      state.clocks.catch_up(stream, access.time);
    }
    const Clock& known = launch ? launch->known : stream.clock;
    if (const Access* rival = state.rival_of(access, shadow, known, !launch)) {
      stop_for(state.race_of(*rival, access, operand));
    }
    if (judged.is_stray && access.is_write) access.time = launch->last;
    shadow.add(access);
  }

  // NumPy writes unseen, so it is found out by the contents, when they are next copied.
  static void judge_copy(const Operand& pinned, Stream& stream, Access& access) {
    Shadow& shadow = state.on_host.of(pinned, access.event);
    state.has_any_on_host = true;
    access.number = stream.number;
    state.clocks.catch_up(stream, access.time);
    if (const Access* rival = state.rival_of(access, shadow, stream.clock, true)) {
      stop_for(state.race_of(*rival, access, pinned));
    }
    const bool has_array = !pinned.owner->resizable() && !access.is_write;
    const Word before = std::exchange(shadow.sample, has_array ? sample_of(access.footprint) : 0);
    if (before && shadow.sample && before != shadow.sample) {
      const Access& latest = shadow.accesses.back();
      const Bytes then = latest.footprint.span, now = access.footprint.span;
      if (then.start == now.start && then.size == now.size && !state.is_over(latest) &&
          latest.time > state.clocks.of_torch.of(latest.number)) {
        Race race = state.race_of(latest, access, pinned);
        race.is_changed_by_numpy = true;
        stop_for(race);
      }
    }
    shadow.add(access);
  }

  // A digest of a few of its bytes, which is never 0.
  static Word sample_of(const Footprint& footprint) {
    constexpr size_t kPlaces = 64;
    const auto [start, size] = footprint.span;
    Word digest = 0;
    for (size_t at = 0; at + sizeof(Word) <= size;
         at += round_up(size / kPlaces + 1, sizeof(Word))) {
      digest = (digest + field<Word>(start + at, 0)) * 0x9e3779b97f4a7c15;
      digest ^= digest >> 32;
    }
    return digest | 1;
  }

  // Python is about to read the elements, with no operator.
  static std::optional<Race> race_of_python(const Operand& operand, const char* signature) {
    if (!state.on_host.has_any_of(operand)) return std::nullopt;
    Access access{Footprint(operand.view), ++state.now, Actor::kHost};
    access.event = historian.event_now(signature);
    access.signature = signature;
    const Shadow& shadow = state.on_host.of(operand, access.event);
    const Access* rival = state.rival_of(access, shadow, {}, true);
    return rival ? std::optional(state.race_of(*rival, access, operand)) : std::nullopt;
  }

  void forget_what_is_over() {
    if (state.on_gpus.size() + state.on_host.size() < forget_at_) return;
    const auto is_over = [](const Shadow& shadow) {
      const auto is_done = [](const Access& each) { return state.is_over(each); };
      return shadow.owner.expired() &&
          std::all_of(shadow.accesses.begin(), shadow.accesses.end(), is_done);
    };
    state.on_gpus.remove_if(is_over);
    state.on_host.remove_if(is_over);
    forget_at_ = 2 * (state.on_gpus.size() + state.on_host.size()) + 4096;
  }

  std::atomic<bool> is_listening_{false};
  std::atomic<Word> replays_{0};
  size_t forget_at_ = 4096;
  std::map<std::pair<void*, size_t>, Spare> spares_;  // By their stream and their size.
};

}  // namespace gdb_torch::streams
