// Notes which Python exception each C++ one becomes. Their text does not tell, as many throws can
// have the same. gdb_torch/diagnosis/throw_matching.py uses this. All of it runs with the GIL held.
#pragma once

#include <exception>

#include "core/log.h"
#include "hooks/hooking.h"
#include "hooks/python_calls.h"

namespace gdb_torch {

extern "C" {
void PyErr_SetString(PyObject*, const char*);
void PyErr_NormalizeException(PyObject**, PyObject**, PyObject**);
}

// Before Python 3.12 an exception's object is made only when it is needed, so that is done here.
inline void note_translation() {
  const std::exception_ptr handled = std::current_exception();
  if (!handled) return;
  PyObject *type, *value, *traceback;
  PyErr_Fetch(&type, &value, &traceback);
  PyErr_NormalizeException(&type, &value, &traceback);
  PyErr_Restore(type, value, traceback);
  const void* frame = newest_python_frame();
  gdb_torch_log.translations[gdb_torch_log.translation_count % kKeptTranslations] = {
      field<void*>(&handled, 0), value, frame ? position_of(frame) : Position{}};
  store_shared(gdb_torch_log.translation_count, gdb_torch_log.translation_count + 1);
}

inline void noting_set_string(PyObject* type, const char* message) {
  PyErr_SetString(type, message);
  note_translation();
}

inline void noting_set_object(PyObject* type, PyObject* value) {
  PyErr_SetObject(type, value);
  note_translation();
}

inline void note_translations() {
  if (gdb_torch_log.translations) return;
  gdb_torch_log.translations = map_array<Translation>(kKeptTranslations);
  hook("/libtorch_python.so", "PyErr_SetString", noting_set_string);
  hook("/libtorch_python.so", "PyErr_SetObject", noting_set_object);
}

}  // namespace gdb_torch
