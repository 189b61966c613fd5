// Tells the debugger of the calls that it has breakpoints on. The lines and the modules are the job
// of gdb_torch/agent/python_breakpoints.py, which this file tells of each change.
#pragma once

#include "abi/breakpoints.h"
#include "core/checked_calls.h"
#include "core/python_api.h"
#include "core/tracer.h"

namespace gdb_torch {

inline bool has_breakpoints() { return load_shared(gdb_torch_breakpoints.is_in_use); }

// Returns a bit for each breakpoint of this thread that `is_reached` holds for.
template <typename Test>
Word breakpoints_where(Test is_reached) {
  Word reached = 0;
  for (size_t at = 0; at < kMostBreakpoints; ++at) {
    const Breakpoint& each = gdb_torch_breakpoints.each[at];
    const bool is_ours = !each.thread || each.thread == own_log->pthread;
    if (is_ours && each.first_step <= gdb_torch_history.step && is_reached(each)) {
      reached |= Word{1} << at;
    }
  }
  return reached;
}

// An operator's name may have its overload, and a function's may lack its package.
inline bool is_named(const Signature& call, std::string_view wanted) {
  const auto [kind, name, overload, arguments] = parts_of(call.text);
  if (kind == "function") return name == wanted || fits(name, "*." + std::string(wanted));
  const size_t dot = wanted.find('.');
  if (dot == wanted.npos) return name == wanted;
  return name == wanted.substr(0, dot) &&
      wanted.substr(dot + 1) == (overload.empty() ? "default" : overload);
}

// It takes the GIL, so call it only where the thread comes from Python or may go there.
inline void renew_python_breakpoints() {
  if (!runtime.may_read_python || !runtime.renew_python_breakpoints) return;
  own_log->breakpoints_version = gdb_torch_breakpoints.python_version;
  PyObject *type, *value, *traceback;  // The call that has just ended may have raised one.
  const int state = PyGILState_Ensure();
  PyErr_Fetch(&type, &value, &traceback);
  runtime.renew_python_breakpoints();
  PyErr_Restore(type, value, traceback);
  PyGILState_Release(state);
}

inline bool have_python_breakpoints_changed() {
  return own_log->breakpoints_version != gdb_torch_breakpoints.python_version;
}

// It runs none of Python's bytecode, in which a signal's handler could raise an exception.
inline bool has_python_dropped_tracer() {
  const auto is_in_python = [](const Breakpoint& each) {
    return each.kind == PlaceKind::kLine || each.kind == PlaceKind::kModule;
  };
  if (!breakpoints_where(is_in_python)) return false;
  const int state = PyGILState_Ensure();
  PyObject* tracer = PyObject_CallFunctionObjArgs(PySys_GetObject("gettrace"), nullptr);
  tracer ? Py_DecRef(tracer) : PyErr_Clear();
  PyGILState_Release(state);
  return tracer == &_Py_NoneStruct;
}

// Nothing tells the program that the debugger has left, or that Python has dropped its tracer.
inline bool has_lost_a_tracer() {
  constexpr Word kCallsBetweenLooks = 16;
  static thread_local Word calls = 0;
  if (++calls % kCallsBetweenLooks || !newest_python_frame()) return false;
  return !is_traced() || has_python_dropped_tracer();
}

// Call this once the call is in the log.
[[gnu::noinline]] inline void stop_at_start_if_wanted() {
  const Word depth = own_log->depth - 1;
  if (depth >= kDeepest) return;
  const Signature& call = own_log->kinds[depth];
  // Autocast, for one, makes the call a second time.
  if (depth && parts_of(own_log->kinds[depth - 1].text).name == parts_of(call.text).name) return;
  const Word reached = breakpoints_where([&](const Breakpoint& each) {
    if (each.kind == PlaceKind::kExtension) return traits_of(call.text).is_foreign;
    const bool has_name = each.kind == PlaceKind::kCall || each.kind == PlaceKind::kModule;
    return has_name && is_named(call, each.text);
  });
  if (reached) gdb_torch_at_breakpoints(reached, StopReason::kAtPlace);
  if (!depth && (have_python_breakpoints_changed() || has_lost_a_tracer())) {
    renew_python_breakpoints();
  }
}

// Call this while the call is still in the log. For the stop, its record has one more argument,
// which `add_result` gives.
template <typename AddResult>
[[gnu::noinline]] void stop_at_end_if_wanted(
    const void* owner, bool has_thrown, AddResult add_result) {
  const Word depth = own_log ? own_log->depth - 1 : kDeepest;
  if (depth >= kDeepest || own_log->owners[depth] != owner) return;
  const Word reached = breakpoints_where([&](const Breakpoint& each) {
    return each.kind == PlaceKind::kResult && each.depth == depth;
  });
  if (reached) {
    RecordRoom& running = own_log->running[depth];
    const Word size = running.size;
    Recorder record(*own_log, running);
    if (!has_thrown) add_result(record);
    running.size = record.size();
    gdb_torch_at_breakpoints(reached, has_thrown ? StopReason::kThrown : StopReason::kAtPlace);
    running.size = size;
  }
  const bool is_inside_an_operator = depth && own_log->kinds[depth - 1].origin != Origin::kScope;
  if (!is_inside_an_operator && have_python_breakpoints_changed()) renew_python_breakpoints();
}

}  // namespace gdb_torch
