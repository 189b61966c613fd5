// The watch's functions for Python. records.h describes them.
#include "checks/watch/check.h"

namespace gdb_torch {

Counts* gdb_torch_watch_calls(const char* pattern, Listener on_bad_call, Word hears_every_call) {
  Watch* watch = call_watch.add(pattern, on_bad_call, hears_every_call);
  runtime.add_check(call_watch);
  return watch;
}

void gdb_torch_mark_at_call(Counts* watch, char* mark) {
  const Locked locked(call_watch.lock);
  static_cast<Watch*>(watch)->marks.push_back(mark);
}

void gdb_torch_hear_only_first_calls(Counts* watch) {
  const Locked locked(call_watch.lock);
  static_cast<Watch*>(watch)->hears_only_first_calls = true;
  call_watch.looks_for_effects = true;
}

bool gdb_torch_undo_side_effects(const void* effects) {
  return effects && static_cast<const SideEffects*>(effects)->undo_changes();
}

// A Python that is not position-independent has its heap from about 16 MB on.
bool gdb_torch_is_address(Word number) {
  char byte = 0;
  if (number >> 24 == 0 || (number >> 40 == 0 && number % 4)) return false;
  return read_own_memory({as_address(number), 1}, &byte) || rest_of_allocation(number).size;
}

void gdb_torch_fill_fresh_memory(Word filler) { own_filler = static_cast<Filler>(filler); }

void gdb_torch_end_watch(Counts* watch) { call_watch.remove(static_cast<Watch*>(watch)); }

}  // namespace gdb_torch
