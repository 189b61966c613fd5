// What each CUDA graph uses and gives. A replay calls no operator, so all of it is learnt during
// the capture. Hold the historian's lock for every call.
#pragma once

#include <map>
#include <unordered_map>

#include "core/log.h"
#include "core/traits.h"
#include "history/storages.h"

namespace gdb_torch {

inline void release_storage(c10::StorageImpl* storage);

struct Graph {
  bool is_compiled;  // Then torch manages its inputs.
  Word order;        // The history's, as its capture began, and later as it was last replayed.
  Word first_pass;
  Word passes = 0;                                     // How many backward passes it makes.
  std::vector<Word> optimisers;                        // One for each step that it takes.
  std::unordered_map<const void*, GraphInput> inputs;  // By each one's StorageImpl.
  std::unordered_set<uint32_t> places;                 // Those of its calls.
  std::unordered_set<const void*> outputs;             // Where the bytes of each begin.
};

class Graphs {
 public:
  Word captured = 0;  // The number of the graph that is being captured, or 0.

  explicit Graphs(StorageTable& storages) : storages_(storages) {}

  Graph* find(Word number) {
    const auto found = all_.find(number);
    return found == all_.end() ? nullptr : &found->second;
  }

  Word begin_capture(bool is_compiled) {
    const History& history = gdb_torch_history;
    all_[++count_] = {is_compiled, history.order, history.passes};
    captures_[history.order] = ~Word{0};
    return captured = count_;
  }

  // The call is on a GPU, and is no mere step of an operator.
  void note_call(const CallRecord& call) {
    Graph* graph = find(captured);
    if (!graph) return;
    if (graph->is_compiled) return add_buffers(*graph, call);
    const Traits traits = traits_of(call.signature);
    if (traits.is_scope || traits.reads_only_sizes) return;
    graph->places.insert(call.place);
    bool is_first = true;
    for_each_tensor(call, [&](const LoggedTensor& tensor) {
      const bool is_a_model = traits.takes_a_model && !std::exchange(is_first, false);
      if (!is_a_model && !tensor.is_on_host()) add_input(*graph, tensor, call.event());
    });
  }

  void end_capture(Graph& graph) {
    const History& history = gdb_torch_history;
    for (size_t at = 0; at < history.storage_count; ++at) {
      const StorageHistory& known = history.storages[at];
      if (!known.storage || known.made_order <= graph.order) continue;
      if (void* data = data_of(storage_at(known.storage), 0)) graph.outputs.insert(data);
    }
    captures_[graph.order] = history.order;
    graph.order = history.order;
  }

  // Each input that has lost its memory is given once. It is null if there is no more.
  const GraphInput* next_lost_input(Graph& graph) {
    for (auto& [storage, input] : graph.inputs) {
      if (data_of(storage_at(storage), 0) == input.facts.data) continue;
      GraphInput& lost = gdb_torch_history.lost_input = input;
      const Held& held = held_.at(storage);
      lost.is_freed = held.storage.expired();
      lost.freed = held.freed;
      let_go(storage);
      graph.inputs.erase(lost.facts.storage);
      return &lost;
    }
    return nullptr;
  }

  // Where to note the place that frees it, or null if it is no graph's input.
  Event* end_of(const void* storage) {
    const auto found = held_.find(storage);
    return found == held_.end() ? nullptr : &found->second.freed;
  }

  void describe(const Graph& graph, c10::TensorImpl* tensor, GraphRole& role) const {
    const TensorFacts facts = facts_of(tensor);
    const StorageHistory* known = storages_.find(facts.storage);
    role.storage = facts.storage;
    role.start = facts.data + facts.offset * facts.width;
    role.form = facts.dtype << 16 | facts.device_index;
    for (const int64_t size : tensor->sizes()) role.form = role.form * 0x100000001b3 + size;
    const auto input = graph.inputs.find(facts.storage);
    role.is_input = input != graph.inputs.end() && has_same_elements(input->second, tensor);
    role.is_output = graph.outputs.count(facts.data);
    role.is_in_a_graph = held_.count(facts.storage) || (known && is_captured(*known));
  }

  // Whether the program may have written to it since the graph's last replay, or its capture.
  bool is_renewed(const Graph& graph, const void* storage) const {
    const StorageHistory* known = storages_.find(storage);
    if (!known || known->written_order > graph.order) return true;
    return known->lent.place && !graph.places.count(known->lent.place);
  }

  void forget(Word number) {
    if (Graph* graph = find(number)) {
      for (const auto& [storage, _] : graph->inputs) let_go(storage);
    }
    all_.erase(number);
  }

 private:
  // A weak reference keeps no memory of a tensor, and has torch call `release_resources`.
  struct Held {
    c10::weak_intrusive_ptr<c10::StorageImpl> storage;
    size_t users = 0;
    Event freed{};
  };

  static c10::StorageImpl* storage_at(const void* address) {
    return static_cast<c10::StorageImpl*>(const_cast<void*>(address));
  }

  static bool has_same_elements(const GraphInput& input, const c10::TensorImpl* tensor) {
    int64_t count = 1;
    for (size_t dim = 0; dim < input.facts.dims; ++dim) count *= input.shape[dim];
    return count == tensor->numel() && input.facts.offset == Word(tensor->storage_offset());
  }

  // What a capture has made stays in the graph's own pool, even once it is freed.
  bool is_captured(const StorageHistory& known) const {
    const auto later = captures_.lower_bound(known.made_order);
    return later != captures_.begin() && known.made_order <= std::prev(later)->second;
  }

  // Generated code makes its buffers with no operator, and any of them may be a result.
  void add_buffers(Graph& graph, const CallRecord& call) const {
    for_each_tensor(call, [&](const LoggedTensor& tensor) {
      const StorageHistory* known = storages_.find(tensor.facts.storage);
      if (!known && tensor.facts.data) graph.outputs.insert(tensor.facts.data);
    });
  }

  void add_input(Graph& graph, const LoggedTensor& tensor, Event used) {
    const StorageHistory* known = storages_.find(tensor.facts.storage);
    if (!known || !known->made_order || is_captured(*known) || !tensor.bytes().size) return;
    c10::StorageImpl* storage = storage_at(tensor.facts.storage);
    // A storage that cannot be resized only borrows its memory.
    if (!storage->resizable() || graph.inputs.count(storage)) return;
    GraphInput& input = graph.inputs[storage] = {tensor.facts, known->made, used};
    std::copy_n(tensor.sizes, 2 * tensor.facts.dims, input.shape);
    auto owner = c10::intrusive_ptr<c10::StorageImpl>::reclaim(storage);
    const Held held{c10::weak_intrusive_ptr<c10::StorageImpl>(owner)};
    owner.release();  // It was only borrowed, because a new reference can need the GIL.
    ++held_.try_emplace(storage, held).first->second.users;
    listen_to_releases(storage);
  }

  void let_go(const void* storage) {
    if (!--held_.at(storage).users) held_.erase(storage);
  }

  // A pointer to a virtual function has 1 more than its offset in the table of those.
  static void listen_to_releases(c10::StorageImpl* storage) {
    const auto function = &c10::StorageImpl::release_resources;
    void** entry = field<void**>(storage, 0) + field<Word>(&function, 0) / sizeof(void*);
    void* ours = reinterpret_cast<void*>(release_storage);
    if (*entry != ours) write_to_library(entry, ours);
  }

  StorageTable& storages_;
  Word count_ = 0;
  std::unordered_map<Word, Graph> all_;
  std::unordered_map<const void*, Held> held_;  // The inputs of all the graphs.
  std::map<Word, Word> captures_;  // From the history's order as each began to that as it ended.
};

}  // namespace gdb_torch
