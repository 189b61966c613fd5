// The runtime owns all the agent's state, and has its one fork handler.
//
// The core's own state is here. Each check, and the GPU's side, keeps its own in a Part. None of
// it is ever freed, because calls may outlast static objects.
#pragma once

#include <pthread.h>

#include <atomic>
#include <ctime>
#include <mutex>
#include <string_view>
#include <unordered_set>
#include <vector>

#include "abi/exports.h"
#include "core/own_mappings.h"
#include "core/tracer.h"

namespace c10 {
struct TensorImpl;
}

namespace gdb_torch {

using Lock = std::recursive_mutex;
using Locked = std::lock_guard<Lock>;

// These are for a plain number, where threads share it with no lock.
template <typename Number>
Number load_shared(const Number& number) {
  return __atomic_load_n(&number, __ATOMIC_RELAXED);
}

template <typename Number>
void store_shared(Number& number, Number value) {
  __atomic_store_n(&number, value, __ATOMIC_RELAXED);
}

// A thread that holds a lock may take only those of later levels.
enum class Level {
  kCheck,      // It is held around a call's beginning or its end.
  kAllocator,  // It is taken whenever a tensor is made or freed.
  kDevice,
  kCore,
};

// Some state, with the lock that guards it. A fork waits until no other thread holds that lock.
class Part {
 public:
  Lock lock;

  explicit Part(Level level) : level_(level) {}
  Part(const Part&) = delete;
  Part& operator=(const Part&) = delete;
  virtual ~Part() = default;

  // Only the thread that forked lives on in the child.
  virtual void after_fork_in_child() {}

 private:
  friend class Runtime;

  const Level level_;
  std::atomic<Part*> next_{nullptr};
};

// How a tensor's memory has been given to other code. Its address goes by data_ptr() or DLPack.
enum class Loan { kToNumpy, kAddress };

// It hears each call, with the tensors that it takes and gives. See core/checked_calls.h.
class Check {
 public:
  std::atomic<Check*> next{nullptr};
  bool hears_own_work = false;          // See gdb_torch_mark_own_work.
  bool needs_views = true;              // Whether it must hear those that autograd's nodes make.
  std::atomic<bool> is_resting{false};  // While all checks are, calls cost what they do with none.

  virtual ~Check() = default;
  virtual void begin(const struct CheckedCall& call) = 0;
  virtual void end(const struct CheckedCall& call) = 0;
  virtual bool needs_item_of(c10::TensorImpl*) { return !is_resting; }  // It is on the CPU.
  virtual void note_loan(c10::TensorImpl*, Loan) {}
  virtual void note_launch(const void* /*kernel*/, void* /*stream*/) {}  // One of an extension's.

  // These two are for a GPU's memory, and only if a check has taken the place of torch's allocator.
  virtual void note_allocation(Bytes, void* /*stream*/) {}
  virtual void note_release(Bytes, void* /*stream*/, const std::vector<void*>& /*recorded*/) {}
};

class Runtime final : public Part {
 public:
  PythonOffsets python{};
  std::atomic<bool> may_read_python{false};
  PyObject* tensor_class = nullptr;

  std::atomic<Word> sequence{0};  // That of the latest call with a CUDA tensor.
  bool is_forked_child = false;
  std::atomic<bool> leaves_out_views{false};  // See hooks/shortcuts.h.
  pthread_key_t thread_end{};  // Its destructor frees a thread's log for the next thread.
  void (*on_new_thread)() = nullptr;
  void (*on_extensions_gpu_call)() = nullptr;
  void (*renew_python_breakpoints)() = nullptr;
  Tally missed_hooks{};

  std::atomic<Check*> first_check{nullptr};
  std::atomic<bool> is_checking{false}, checks_views{false};
  std::atomic<size_t> kinds_of_call_state{0};  // See state_of.
  bool fills_empty_tensors = false;            // Whether a check puts a NaN of its own in them.
  std::atomic<bool> has_stopped{false};        // Whether a check has stopped the program.
  std::vector<char*> marks_of_finding;         // Bytes that the process shares with its ancestors.

  Runtime() : Part(Level::kCore) { insert(*this); }

  static Runtime& start();  // Call this once, to define `runtime`.

  // Parts are made as their library is loaded, before any other thread can know of them.
  template <typename SomePart>
  SomePart& make() {
    auto* part = new (map_array<SomePart>(1)) SomePart();
    const Locked locked(lock);  // A fork in another thread holds it too.
    insert(*part);
    return *part;
  }

  // Other threads may be walking the list, so a check is added at its end, and stays for good.
  // Call this again whenever it begins or ceases to rest.
  void add_check(Check& check) {
    const Locked locked(lock);
    std::atomic<Check*>* place = &first_check;
    while (*place && *place != &check) place = &place->load()->next;
    *place = &check;
    bool is_any_awake = false, does_any_need_views = false;
    for (Check* each = first_check; each; each = each->next) {
      is_any_awake |= !each->is_resting;
      does_any_need_views |= !each->is_resting && each->needs_views;
    }
    is_checking = is_any_awake;
    checks_views = does_any_need_views;
  }

  void note_hook(const char* name, bool has_taken) {
    if (!has_taken) missed_hooks.add(name);
  }

  // A copy of the text that is never freed.
  const char* intern(std::string_view text) {
    const Locked locked(lock);
    const auto found = known_texts_.find(text);
    if (found != known_texts_.end()) return found->data();
    return known_texts_.emplace(texts_.add(text), text.size()).first->data();
  }

  void before_fork() {
    for (Part* part = first_part_; part; part = part->next_) take_for_fork(part->lock);
  }

  // A recursive mutex refuses to be unlocked by a thread that has not got it.
  void after_fork_in_parent() {
    for (Part* part = first_part_; part; part = part->next_) {
      pthread_mutex_unlock(part->lock.native_handle());
    }
  }

  void after_fork_in_child() override {
    is_forked_child = true;
    const Word own = pthread_self();
    for (ThreadRecord* log = gdb_torch_log.threads; log; log = log->next) {
      if (log->pthread != own) log->pthread = 0;
    }
    for (Part* part = first_part_; part; part = part->next_) {
      new (&part->lock) Lock;  // Its owner was a thread of the parent.
      if (part != this) part->after_fork_in_child();
    }
  }

 private:
  void insert(Part& part) {
    std::atomic<Part*>* place = &first_part_;
    while (*place && place->load()->level_ <= part.level_) place = &place->load()->next_;
    part.next_ = place->load();
    *place = &part;
  }

  // cuda-gdb makes the process fork as it attaches, and by then a thread may have been stopped for
  // good with the lock. So under a debugger the wait is bounded. That child only starts a program.
  void take_for_fork(Lock& wanted) const {
    while (!wanted.try_lock() && !has_stopped) {
      timespec deadline{};
      clock_gettime(CLOCK_REALTIME, &deadline);
      deadline.tv_sec += 2;
      if (!pthread_mutex_timedlock(wanted.native_handle(), &deadline) || is_traced()) return;
    }
  }

  std::atomic<Part*> first_part_{nullptr};
  Texts texts_;
  std::unordered_set<std::string_view> known_texts_;
};

GDB_TORCH_SHARED Runtime& runtime;

inline Runtime& Runtime::start() {
  pthread_atfork(
      [] { runtime.before_fork(); }, [] { runtime.after_fork_in_parent(); },
      [] { runtime.after_fork_in_child(); });
  return *new (map_array<Runtime>(1)) Runtime();
}

}  // namespace gdb_torch
