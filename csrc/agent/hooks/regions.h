// Logs each call of a region that torch.compile has compiled. This runs with the GIL held.
#pragma once

#include "hooks/python_calls.h"

namespace gdb_torch {

extern "C" {
PyObject* PyLong_FromVoidPtr(void*);
void* PyLong_AsVoidPtr(PyObject*);
PyObject* PyTuple_Pack(ssize_t, ...);
}

struct Region {
  const char* signature;
  std::string_view description;
};

inline bool is_parameter(PyObject* object) {
  return !std::strcmp(field<const char*>(object->type, kTypeName), "Parameter");
}

inline void add_input(RegionRun& run, PyObject* object) {
  if (c10::TensorImpl* tensor = tensor_in(object)) {
    return historian.runs.add_tensor(run, tensor, is_parameter(object));
  }
  int overflow = object->type != &PyLong_Type;
  const Word value = overflow ? 0 : PyLong_AsLongLongAndOverflow(object, &overflow);
  Runs::add_value(run, {overflow ? Tag::kOther : Tag::kInt, value});
}

// Returns the number of the run.
inline Word begin_run(const Region& region, PyObject* inputs) {
  const Locked locked(historian.lock);
  RegionRun& run = historian.runs.begin_forward(region.description);
  for (ssize_t at = 0; at < PyTuple_Size(inputs); ++at) add_input(run, PyTuple_GetItem(inputs, at));
  return run.number;
}

// Generated code calls no operator, but counts the changes that it makes to its inputs.
inline void end_run(Word number, PyObject* inputs, const CallRecord& call) {
  const Locked locked(historian.lock);
  RegionRun& run = Runs::at(number);
  if (run.number != number) return;
  run.end_of_nodes = at::sequence_number::peek();
  if (gdb_torch_history.run_input_count - run.first_input > kKeptRunInputs) return;
  for (Word at = 0; at < run.input_count; ++at) {
    c10::TensorImpl* tensor = tensor_in(PyTuple_GetItem(inputs, static_cast<ssize_t>(at)));
    const RunInput& input = Runs::input_of(run, at);
    if (tensor && input.facts.storage && version_of(tensor) != input.version) {
      historian.note_write(tensor, call);
    }
  }
}

// The checks do not hear this call, but those inside it. Its record has only the first inputs that
// are no parameters, which its results may have their sizes from.
inline PyObject* call_region(PyObject* pair, PyObject* inputs, PyObject* keywords) {
  constexpr size_t kRecordedInputs = 8;
  const auto& region = *static_cast<const Region*>(PyLong_AsVoidPtr(PyTuple_GetItem(pair, 1)));
  RunningCall call;
  Signature kind{region.signature, Origin::kScope};
  kind.computes_nothing = true;  // Each kernel inside it is a call of its own.
  Recorder record(thread_log(), &call, kind);
  const Word number = begin_run(region, inputs);
  record.set_run(number);
  size_t recorded = 0;
  for (ssize_t at = 0; at < PyTuple_Size(inputs) && recorded < kRecordedInputs; ++at) {
    PyObject* input = PyTuple_GetItem(inputs, at);
    c10::TensorImpl* tensor = is_parameter(input) ? nullptr : tensor_in(input);
    if (tensor) record.add_tensor(tensor);
    recorded += tensor != nullptr;
  }
  record.finish();
  const auto first_node = static_cast<int64_t>(at::sequence_number::peek());
  if (const CallRecord* own = record_for_history(&call)) {
    const Locked locked(historian.lock);
    Runs::at(number).event = own->event();
  }
  PyObject* result = PyObject_Call(PyTuple_GetItem(pair, 0), inputs, keywords);
  if (const CallRecord* own = result ? record_for_history(&call) : nullptr) {
    end_run(number, inputs, *own);
    historian.end(*own, first_node, [&](auto visit) { for_each_tensor_in(result, visit); });
  }
  return result;
}

// The stand-in is native, so that it adds no frame to a traceback and none for torch.compile.
inline PyObject* logged_region(PyObject* function, const char* signature, const char* description) {
  static PyMethodDef definition{
      "compiled_region", reinterpret_cast<void*>(call_region), kTupleAndKeywords, nullptr};
  PyObject* region =
      PyLong_FromVoidPtr(new Region{runtime.intern(signature), runtime.intern(description)});
  PyObject* pair = region ? PyTuple_Pack(2, function, region) : nullptr;
  PyObject* logged = pair ? PyCFunction_NewEx(&definition, pair, nullptr) : nullptr;
  Py_DecRef(region);
  Py_DecRef(pair);
  return logged;
}

}  // namespace gdb_torch
