// The memory check's functions for Python. records.h describes them.
#include "checks/memory/check.h"
#include "hooks/python_calls.h"

namespace gdb_torch {

CheckedMemory gdb_torch_memory = {kMemoryFormat, kWordsOf<Block>, 0, nullptr, nullptr};

const Counts* gdb_torch_memory_coverage() { return &memory_state.coverage; }

void gdb_torch_check_memory(size_t budget, bool at_start, bool is_exact) {
  memory_state.padding_budget = budget;
  memory_state.guards_start = at_start;
  memory_state.guards_exactly = is_exact;
  memory::start_memory_check();
}

bool gdb_torch_check_gpu_memory() { return replace_gpu_allocator(); }

void gdb_torch_listen_to_lists(PyObject* tolist) {
  listen_to_method<memory::MemoryCheck::on_given_to_python>(tolist);
}

void gdb_torch_note_saving(void* tensor) {
  memory::MemoryCheck::on_elements_read(static_cast<c10::TensorImpl*>(tensor), Sink::kFile);
}

void gdb_torch_count_pools(int change) { memory_state.pools_in_use += change; }

void gdb_torch_memory_totals(int number, Totals* totals, bool resets_peaks) {
  const Locked locked(memory_state.lock);
  const auto found = memory_state.heaps.find(number);
  if (found == memory_state.heaps.end()) return;
  Totals& own = found->second->totals;
  if (resets_peaks) {
    own.peak_in_use = own.in_use;
    own.peak_held = own.held;
  }
  *totals = own;
}

void gdb_torch_empty_cache() {
  const Locked locked(memory_state.lock);
  for (auto& [_, heap] : memory_state.heaps) heap->empty_cache(0);
}

void gdb_torch_finish_memory_check(bool has_used_gpu, Suspects* suspects) {
  memory::finish_memory_check(has_used_gpu);
  const Locked locked(memory_state.lock);
  *suspects = memory_state.suspects;
}

}  // namespace gdb_torch
