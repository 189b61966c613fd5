// Writes each call into a recording, with fingerprints of its tensors. gdb_torch/runs compares two.
#pragma once

#include <chrono>
#include <exception>

#include "checks/record/files.h"
#include "checks/record/tensors.h"
#include "core/python_api.h"

namespace gdb_torch::record {

// One call, from its beginning to its end.
struct Running {
  bool is_recorded = false;
  CallDetails details;
  std::vector<RecordedScalar> scalars;
  std::vector<Tensor> inputs, results;
  std::vector<WeakStorage> owners;  // Compiled code frees its inputs as it goes.
  at::CPUGeneratorImpl* generator;
  Word random;
};

class Recording final : public Check, public Part {
 public:
  RecorderState state{};

  Recording() : Part(Level::kCheck) {}

  void start(const char* prefix, RecorderRequest request, PyObject* catch_up) {
    prefix_ = prefix;
    request_ = request;
    catch_up_ = catch_up;
  }

  void begin(const CheckedCall& call) override {
    Running& own = state_of<Running>(call);
    const Word ordinal = does_work(call) ? ++begun_ : 0;
    own.is_recorded = ordinal && is_wanted(call);
    if (!own.is_recorded) return;
    const Traits& traits = call.traits;
    CallDetails& details = own.details = {};
    details.ordinal = ordinal;
    details.settings = present_settings();
    details.makes_empty = traits.makes_empty;
    details.adopts_data = traits.adopts_data;
    details.is_collective = traits.is_collective;
    details.is_foreign = traits.is_foreign;
    details.is_compiled = traits.is_compiled;
    details.has_own_generator = call.generator != nullptr;
    details.has_unseen_input = !Scalars(call, own.scalars).is_whole && !traits.is_compiled;
    own.generator = generator_of(call);
    own.random = own.generator ? digest_of(*own.generator) : 0;
    take_inputs(call, own);
    const Locked locked(lock);
    if (ordinal == request_.saved_call) save(own.inputs, false);
    for (Tensor& input : own.inputs) add_past(input);
  }

  void end(const CheckedCall& call) override {
    Running& own = state_of<Running>(call);
    if (!std::exchange(own.is_recorded, false)) return;
    if (call.has_raised || std::uncaught_exceptions() || call.is_traced) return;
    if (has_any_on_gpu(call.results)) return count_call_on_gpu();
    take_results(call, own);
    own.owners.clear();
    if (own.results.empty()) return;
    if (own.generator && digest_of(*own.generator) == own.random) own.random = 0;
    if (own.random) own.details.seed = own.generator->current_seed();
    const Locked locked(lock);
    if (!is_over_) write(call, own);
    if (own.details.ordinal != request_.saved_call) return;
    save(own.results, true);
    state.saved_signature = call.signature.text;
    ask_to_catch_up();
  }

  void note_loan(c10::TensorImpl* tensor, Loan) override {
    if (!is_plain(tensor)) return;
    const Locked locked(lock);
    storages_.of(tensor->unsafe_storage().unsafeGetStorageImpl()).is_lent = true;
  }

  Word take_new_place() {
    const Locked locked(lock);
    if (new_places_.empty()) return 0;
    const Word place = new_places_.back();
    new_places_.pop_back();
    return place;
  }

  void finish() {
    const Locked locked(lock);
    is_over_ = true;
    if (!state.folder[0]) return;
    calls_.finish();
    details_.finish();
  }

  void after_fork_in_child() override {
    state = {};
    begun_ = 0;
    saved_.clear();
    is_over_ = has_asked_ = false;
    storages_.forget_writers();
    known_places_.assign(kMostPlaces, false);
    known_modules_.clear();
    new_places_.clear();
  }

 private:
  using Clock = std::chrono::steady_clock;

  static bool has_any_on_gpu(const std::vector<Operand>& operands) {
    const auto is_on_gpu = [](const Operand& operand) { return operand.device->is_gpu(); };
    return std::any_of(operands.begin(), operands.end(), is_on_gpu);
  }

  void count_call_on_gpu() {
    const Locked locked(lock);
    ++state.calls_on_gpu;
    if (!is_over_ && has_files() && state.calls_on_gpu == 1) ask_to_catch_up();
  }

  // Compiled code counts as one call. The calls inside a scope or a wrapper do its work.
  static bool does_work(const CheckedCall& call) {
    const Traits& traits = call.traits;
    const bool gives_memory = traits.makes_empty || traits.adopts_data;
    const bool is_mere_scope = traits.is_scope && !traits.is_compiled;
    if ((call.signature.computes_nothing && !gives_memory) || traits.gives_to_python) return false;
    if (is_mere_scope || call.has_wrapper || call.is_traced) return false;
    const auto is_compiled = [](const CheckedCall& outer) { return outer.traits.is_compiled; };
    return std::none_of<const CheckedCall*>(own_log->checked->calls, &call, is_compiled);
  }

  bool is_wanted(const CheckedCall& call) {
    const Word step = call.record->step;
    if (is_over_ || step < request_.first_step || step > request_.last_step) return false;
    if (!has_any_on_gpu(call.inputs)) return true;
    count_call_on_gpu();
    return false;
  }

  static void take_inputs(const CheckedCall& call, Running& own) {
    own.inputs.clear();
    own.owners.clear();
    if (call.traits.makes_empty || call.traits.adopts_data) return;
    size_t item = 0;
    for (const Operand& input : call.inputs) {
      if (input.is_number && !c10::isComplexType(input.view.type())) continue;
      const bool is_next =
          !own.inputs.empty() && own.inputs.back().facts.argument == input.argument;
      item = is_next ? item + 1 : 0;
      Tensor& tensor = own.inputs.emplace_back(tensor_of(input, input.is_item ? input.item : item));
      tensor.facts.is_read = reads(call, input);
      if (tensor.facts.is_read && !only_picks_from(call, input)) tensor.take_fingerprint();
      if (!call.traits.is_operator) own.owners.push_back(weak_reference_to(input.owner));
    }
  }

  static void take_results(const CheckedCall& call, Running& own) {
    const Traits& traits = call.traits;
    own.results.clear();
    for (const Operand& result : call.results) {
      own.results.push_back(tensor_of(result, own.results.size()));
    }
    for (size_t at = 0; at < own.inputs.size(); ++at) {
      const Operand& input = *own.inputs[at].operand;
      const bool is_declared =
          traits.is_operator && (call.may_write(input) || traits.is_collective);
      if (!is_declared && !may_change_unseen(call, input)) continue;
      if ((!traits.is_operator && own.owners[at].expired()) || !input.is_unmoved()) continue;
      if (is_declared && is_among_results(call, input)) continue;
      Tensor written = tensor_of(input, own.inputs[at].facts.item);
      if (!is_declared) written.take_fingerprint();
      const bool has_changed = written.facts.fingerprint != own.inputs[at].facts.fingerprint;
      if (is_declared || has_changed) own.results.push_back(written);
    }
    // A collective's results are yet to come, and the others' are no call's work.
    if (traits.makes_empty || traits.adopts_data || traits.is_collective) return;
    for (Tensor& result : own.results) {
      if (!result.facts.has_fingerprint) take_fingerprint_of(call, own, result);
    }
  }

  static bool is_among_results(const CheckedCall& call, const Operand& input) {
    const auto is_it = [&](const Operand& result) { return result.view.start == input.view.start; };
    return std::any_of(call.results.begin(), call.results.end(), is_it);
  }

  // A call such as `to` may give back its argument as it is.
  static void take_fingerprint_of(const CheckedCall& call, const Running& own, Tensor& result) {
    const Tensor* first = own.inputs.empty() ? nullptr : own.inputs.data();
    const bool is_unchanged = first && first->facts.has_fingerprint && is_alias(call, result) &&
        is_same_view(first->operand->view, result.operand->view);
    if (!is_unchanged) return result.take_fingerprint();
    result.facts.fingerprint = first->facts.fingerprint;
    result.facts.has_fingerprint = true;
  }

  static bool is_alias(const CheckedCall& call, const Tensor& result) {
    const Traits& traits = call.traits;
    const bool may_write = call.signature.written || !traits.is_operator || traits.is_collective;
    return !may_write && !traits.adopts_data && result.operand->argument < 0 &&
        call.has_input_under(*result.operand);
  }

  void save(const std::vector<Tensor>& tensors, bool are_results) {
    for (const auto& [operand, facts] : tensors) {
      saved_.push_back({copy_of(operand->view), are_results, facts.argument, facts.item});
    }
    state.saved = saved_.data();
    state.saved_count = saved_.size();
  }

  void add_past(Tensor& tensor) {
    const Known& known = storages_.of(tensor.operand->owner);
    tensor.facts.writer = known.writer;
    tensor.facts.is_lent = known.is_lent;
    tensor.facts.may_be_unwritten = known.may_be_unwritten;
  }

  // An extension may leave parts of any result as they were, and torch of all but the first.
  static bool may_be_unwritten(const CheckedCall& call, const Tensor& result, bool is_given_any) {
    const Traits& traits = call.traits;
    if (traits.makes_empty || traits.adopts_data) return traits.makes_empty;
    if (result.operand->is_weight || traits.is_compiled || traits.is_collective) return false;
    const bool is_extra = result.operand->argument < 0 && result.facts.item && !traits.is_for_each;
    const bool passes_on = passes_elements_on(call) || is_alias(call, result);
    return traits.is_foreign || is_extra || (is_given_any && passes_on);
  }

  void note_results(const CheckedCall& call, Running& own) {
    const auto is_doubtful = [](const Tensor& input) {
      return input.facts.is_read && input.facts.may_be_unwritten;
    };
    const bool is_given_any = std::any_of(own.inputs.begin(), own.inputs.end(), is_doubtful);
    for (Tensor& result : own.results) {
      add_past(result);
      const bool is_doubted = may_be_unwritten(call, result, is_given_any);
      result.facts.may_be_unwritten = is_doubted;
      if (is_alias(call, result)) continue;
      Known& known = storages_.of(result.operand->owner);
      known.writer = state.calls + 1;
      known.may_be_unwritten = is_doubted || (known.may_be_unwritten && !result.facts.is_whole);
    }
  }

  RecordedCall summary_of(const CheckedCall& call, const Running& own) {
    RecordedCall summary{};
    Word& name = names_[call.signature.text];
    if (!name) name = digest_of(parts_of(call.signature.text).name);
    summary.scalars = name;
    for (const RecordedScalar& each : own.scalars) {
      summary.scalars = with(with(summary.scalars, each.value), field<Word>(&each.tag, 0));
    }
    summary.scalars |= 1;
    for (const Tensor& input : own.inputs) summary.given = with(summary.given, input.digest());
    for (const Tensor& result : own.results) {
      const Word digest = result.digest();
      summary.results = with(summary.results, digest);
      const bool is_solid = result.facts.has_fingerprint && !result.facts.may_be_unwritten;
      if (is_solid) summary.solid = with(summary.solid, digest) | 1;
    }
    summary.random = own.random;
    summary.place = call.record->place;
    const bool has_step = gdb_torch_history.has_optimiser && !gdb_torch_history.is_step_unknown;
    summary.step = has_step ? call.record->step : kNoStep;
    return summary;
  }

  void write(const CheckedCall& call, Running& own) {
    if (!has_files()) return;
    note_results(call, own);
    RecordedCall summary = summary_of(call, own);
    summary.details = details_.size();
    char* room = write_details(own) ? calls_.extend(sizeof summary) : nullptr;
    if (!room) return give_up();
    const Word scalars = std::exchange(summary.scalars, 0);
    std::memcpy(room, &summary, sizeof summary);
    std::atomic_signal_fence(std::memory_order_seq_cst);
    std::memcpy(room, &scalars, sizeof scalars);
    ++state.calls;
    note_place(summary.place);
  }

  bool write_details(Running& own) {
    own.details.input_count = own.inputs.size();
    own.details.result_count = own.results.size();
    own.details.scalar_count = own.scalars.size();
    const auto append = [&](const void* bytes, size_t size) {
      char* room = size ? details_.extend(size) : nullptr;
      if (room) std::memcpy(room, bytes, size);
      return room || !size;
    };
    if (!append(&own.details, sizeof own.details)) return false;
    for (const auto* tensors : {&own.inputs, &own.results}) {
      for (const auto& [operand, facts] : *tensors) {
        if (!append(&facts, sizeof facts)) return false;
        if (!append(operand->view.sizes, facts.dims * sizeof(Word))) return false;
      }
    }
    return append(own.scalars.data(), own.scalars.size() * sizeof(RecordedScalar));
  }

  bool has_files() {
    if (state.folder[0]) return true;
    std::string folder = prefix_ + "XXXXXX";
    errno = ENAMETOOLONG;
    if (folder.size() >= sizeof state.folder || !mkdtemp(folder.data())) {
      give_up();
      return false;
    }
    folder.copy(state.folder, folder.size());
    calls_.start(folder + "/calls");
    details_.start(folder + "/details");
    return true;
  }

  void give_up() {
    state.error = errno;
    finish();
    ask_to_catch_up();
  }

  // A module is named at once, while the variables that lead to it exist.
  void note_place(uint32_t place) {
    constexpr auto kLongestWait = std::chrono::milliseconds(200);
    bool is_urgent = state.calls == 1;
    if (place && !known_places_[place]) {
      known_places_[place] = true;
      new_places_.push_back(place);
      is_urgent |= known_modules_.insert(gdb_torch_history.places[place].module).second;
    }
    if (is_urgent || (!new_places_.empty() && Clock::now() > asked_at_ + kLongestWait)) {
      ask_to_catch_up();
    }
  }

  void ask_to_catch_up() {
    const auto run = [](void* recording) {
      auto& self = *static_cast<Recording*>(recording);
      self.has_asked_ = false;
      PyObject* result = PyObject_CallFunctionObjArgs(self.catch_up_, nullptr);
      Py_DecRef(result);
      return result ? 0 : -1;
    };
    asked_at_ = Clock::now();
    if (!runtime.may_read_python || has_asked_.exchange(true)) return;
    if (Py_AddPendingCall(run, this)) has_asked_ = false;
  }

  std::string prefix_;
  RecorderRequest request_{};
  std::atomic<Word> begun_{0};
  std::vector<SavedTensor> saved_;
  std::atomic<bool> is_over_{false};
  GrowingFile calls_, details_;
  Storages storages_;
  std::unordered_map<const char*, Word> names_;  // A digest of the name in each signature.

  PyObject* catch_up_ = nullptr;
  std::vector<bool> known_places_ = std::vector<bool>(kMostPlaces);
  std::unordered_set<const void*> known_modules_;
  std::vector<uint32_t> new_places_;
  Clock::time_point asked_at_;
  std::atomic<bool> has_asked_{false};
};

inline Recording& recording = runtime.make<Recording>();

}  // namespace gdb_torch::record
