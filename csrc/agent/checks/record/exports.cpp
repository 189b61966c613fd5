// The recorder's functions for Python. records.h describes them.
#include "checks/record/check.h"

namespace gdb_torch {

RecorderState* gdb_torch_record(
    const char* prefix, const RecorderRequest* request, const char* saved_name,
    PyObject* catch_up) {
  record::recording.start(prefix, *request, saved_name, catch_up);
  runtime.add_check(record::recording);
  return &record::recording.state;
}

Word gdb_torch_take_new_place() { return record::recording.take_new_place(); }

void gdb_torch_end_recording(Word waits) { record::recording.finish(waits); }

}  // namespace gdb_torch
