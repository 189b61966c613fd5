// The agent: the one piece of gdb-torch's native code that runs inside a Python program. It keeps
// the operator log, and explains nothing. gdb_torch/target/agent builds it and calls these.
#include <cstdlib>

#include "log.h"
#include "operators.h"
#include "python_calls.h"
#include "shortcuts.h"
#include "throws.h"

#define EXPORTED __attribute__((visibility("default")))

namespace gdb_torch {
namespace {

void on_thread_end(void* log) {
  std::lock_guard<std::mutex> guard(*shared_state);
  static_cast<ThreadLog*>(log)->pthread = 0;
  own_log = nullptr;
}

// Only the thread that forked lives on in the child.
void on_fork_in_child() {
  for (ThreadLog* log = gdb_torch_log.threads; log; log = log->next) {
    if (log != own_log) log->pthread = 0;
  }
  shared_state->unlock();
  may_mark = false;
}

}  // namespace

extern "C" {

EXPORTED Log gdb_torch_log = {
    kFormat, kRecordWords, kDeepest, kRingWords, 0, 0, nullptr, nullptr, 0, kCapturedWords};

EXPORTED void gdb_torch_start() {
  const char* blocking = std::getenv("CUDA_LAUNCH_BLOCKING");
  gdb_torch_log.launches_block = blocking && !std::strcmp(blocking, "1");
  pthread_key_create(&thread_end, on_thread_end);
  pthread_atfork([] { shared_state->lock(); }, [] { shared_state->unlock(); }, on_fork_in_child);
  log_operators();
  leave_out_steps_of_leaves();
}

// With no debugger to see a throw, the agent keeps what it would have seen.
EXPORTED void gdb_torch_serve_standby(void (*prepare_thread)()) {
  on_new_thread = prepare_thread;
  keep_throws();
  leave_out_scopes_of_nodes();
}

EXPORTED void gdb_torch_limit_run_ahead(bool has_log) {
  limits_run_ahead = true;
  if (!has_log) count_launches();
}

EXPORTED void gdb_torch_read_python(const PythonOffsets* offsets, PyObject* tensors) {
  python_offsets = *offsets;
  tensor_class = tensors;
  gdb_torch_log.python_minor = offsets->minor_version;
  may_read_python = true;
}

// As it ends, Python frees the frames of threads that may still be running operators.
EXPORTED void gdb_torch_stop_reading_python() { may_read_python = false; }

EXPORTED void gdb_torch_set_capturing(bool value) { is_capturing = value; }

EXPORTED void gdb_torch_log_function(PyCFunction* function, const char* signature) {
  log_function(function, signature);
}

EXPORTED PyObject* gdb_torch_logged_method(PyObject* pair, const char* name) {
  return logged_method(pair, name);
}

}  // extern "C"
}  // namespace gdb_torch
