// What the memory check does around each call. The guards themselves need nothing of it.
#pragma once

#include "allocators.h"
#include "launches.h"
#include "unwritten.h"

namespace gdb_torch {

// The first extension's call on a GPU that made NaN from finite inputs. A GPU's arithmetic loses
// the pattern of a NaN, so that may have been a read of a margin, or of an unwritten element.
inline std::atomic<const char*> maker_of_nan{nullptr};

class MemoryCheck final : public Check {
 public:
  void begin(const CheckedCall& call) override {
    Running& own = running(call);
    own.clear();
    if (call.traits.is_scope && !call.traits.accumulates_gradient) return;
    if (call.signature.computes_nothing) return;
    for (const Operand& input : call.inputs) {
      own.inputs.push_back({input, BlockRef(live_block(input.storage))});
    }
    check_margins(call, own.inputs, false);
    if (call.traits.is_foreign) prepare_for_extension(call, own);
    own.inflow = inflow_of(call, own.inputs);
    if (!own.inflow.taint) return;
    const Operand& first = call.inputs[0];
    if (call.traits.gives_to_python) stop_at_sink(*own.inflow.taint, Sink::kPython, first.storage);
    if (call.traits.may_start_backward && first.requires_grad && first.view.count() == 1) {
      stop_at_sink(*own.inflow.taint, Sink::kLoss, first.storage);
    }
  }

  void end(const CheckedCall& call) override {
    Running& own = running(call);
    std::vector<Tracked>& tensors = own.tensors;
    gather_tensors(call, own);
    if (call.traits.makes_empty) fill_results(call, tensors);
    if (!call.signature.computes_nothing) check_margins(call, tensors, true);
    if (call.traits.is_foreign) compare_inputs(own);
    for (const Tracked& tensor : tensors) {
      const bool is_written = tensor.operand.argument < 0 || call.may_write(tensor.operand);
      if (!is_written || !tensor.block.get() || call.traits.is_scope) continue;
      if (call.traits.is_foreign) {
        examine_written(call, own, tensor);
      } else {
        pass_on(call, own.inflow, tensor);
      }
    }
    if (call.traits.accumulates_gradient && own.inflow.taint) {
      stop_at_sink(*own.inflow.taint, Sink::kGradient, call.inputs[0].storage);
    }
    hand_over_blocks(call, own);
    own.clear();
    sweep_now_and_then();
  }

  static void on_new_block(Block& block) {
    const CheckedCall* call = checked_calls().innermost();
    if (!call || call->traits.is_scope) return;
    block.is_maker_running = true;
    running(*call).made.emplace_back(&block);
  }

  // Python is about to read the tensor's elements, or only its address.
  static void on_python_use(c10::TensorImpl* impl, bool reads_elements) {
    const auto operand = operand_of(impl, 0);
    const Tracked tensor{
        operand.value_or(Operand{}), BlockRef(operand ? live_block(operand->storage) : nullptr)};
    if (!tensor.block.get()) return;
    if (!reads_elements) {
      tensor.block.get()->is_exposed = true;
    } else if (const auto taint = present_taint(tensor)) {
      stop_at_sink(*taint, Sink::kPython, operand->storage);
    }
  }

 private:
  struct Copy {
    Tracked original;
    Block* block;
  };

  struct Running {
    std::vector<Tracked> inputs;
    std::vector<Tracked> tensors;  // At its end: the inputs that are left, and what it has made.
    std::vector<BlockRef> made;
    std::vector<Copy> copies;
    Inflow inflow;

    void clear() {
      for (const Copy& copy : copies) {
        const HeapLock lock(*heap_lock);
        heap_of(*copy.block->device).give_back(*copy.block);
      }
      inputs.clear();
      tensors.clear();
      made.clear();
      copies.clear();
      inflow = {};
    }
  };

  static Running& running(const CheckedCall& call) { return state_of<Running>(call); }

  static const CheckedCall* extension_around(const CheckedCall& call) {
    const CheckedCalls& own = *own_log->checked;
    for (size_t at = own.position_of(call); at-- > 0;) {
      if (own.calls[at].traits.is_foreign) return &own.calls[at];
    }
    return nullptr;
  }

  static void gather_tensors(const CheckedCall& call, Running& own) {
    for (const Tracked& input : own.inputs) {
      if (input.block.get()) own.tensors.push_back(input);
    }
    const auto find = [&](const Block* block) {
      const auto is_in_it = [&](const Tracked& tensor) { return tensor.block.block == block; };
      return std::find_if(own.tensors.begin(), own.tensors.end(), is_in_it) != own.tensors.end();
    };
    for (const Operand& result : call.results) {
      Block* block = own.made.empty() ? nullptr : live_block(result.storage);
      if (!block || !block->is_maker_running || find(block)) continue;
      if (!block->view.start) block->view = result.view;
      own.tensors.push_back({result, BlockRef(block), true});
    }
    for (const BlockRef& made : own.made) {
      Block* block = made.get();
      if (!block || !block->view.start || find(block)) continue;
      own.tensors.push_back({{block->view, block->device, block->tensor.start, false, -1}, made});
    }
  }

  // What an extension has had made counts as made by the extension's own call.
  static void hand_over_blocks(const CheckedCall& call, Running& own) {
    const CheckedCall* around = own.made.empty() ? nullptr : extension_around(call);
    for (const BlockRef& made : own.made) {
      if (!made.get()) continue;
      if (around) {
        made.get()->is_exposed = true;
        if (call.traits.makes_output) set_cushion(*made.get(), true);
        running(*around).made.push_back(made);
      } else {
        made.get()->is_maker_running = false;
      }
    }
  }

  static void set_cushion(Block& block, bool is_wanted) {
    const HeapLock lock(*heap_lock);
    if (block.device->is_usable()) heap_of(*block.device).set_cushion(block, is_wanted);
  }

  // On a GPU that takes a wait, so torch's own kernels are left to the sweeps.
  static void check_margins(
      const CheckedCall& call, const std::vector<Tracked>& tensors, bool has_run) {
    for (auto first = tensors.begin(); first != tensors.end(); ++first) {
      Device* device = first->operand.device;
      const auto is_there = [&](const Tracked& tensor) { return tensor.operand.device == device; };
      if (device->is_gpu() && !(call.traits.is_foreign && device->is_usable())) continue;
      if (std::any_of(tensors.begin(), first, is_there)) continue;
      std::vector<Block*> blocks;
      for (const Tracked& tensor : tensors) {
        if (is_there(tensor) && tensor.block.get()) blocks.push_back(tensor.block.get());
      }
      Damage damage = find_damage(*device, blocks);
      for (Block* block : blocks) {
        if (has_run && !damage.block) damage = find_damage_to_cushion(*block);
      }
      for (const Tracked& tensor : tensors) {
        if (!damage.block || tensor.block.get() != damage.block) continue;
        Mistake mistake = about(tensor, write_outside(damage, has_run));
        if (has_run && device->is_gpu()) mistake.kernel = only_kernel();
        stop_at(mistake);
      }
    }
  }

  static Mistake about(const Tracked& tensor, Mistake mistake) {
    mistake.argument = tensor.operand.argument;
    mistake.is_result = tensor.is_result;
    mistake.allocation = *tensor.block.block;
    mistake.view = tensor.operand.view;
    return mistake;
  }

  static void prepare_for_extension(const CheckedCall& call, Running& own) {
    listen_to_new_extension(call);
    launches.count = 0;
    for (Tracked& input : own.inputs) {
      Block* block = input.block.get();
      if (!block || !block->device->is_usable()) continue;
      block->is_exposed = true;
      const Hits hits = find_filler(input.operand, block->filler);
      input.unwritten = hits.count;
      if (!hits.count && is_whole(input.operand.view, *block)) block->filler = 0;
      if (hits.count && !call.may_write(input.operand) && !taint_of(input)) {
        note_gap(call, input, hits, true);
      }
      if (must_stay_unchanged(call, input.operand)) keep_copy(own, input);
    }
    // With no schema, only a tensor that is yet to be written is known to be an output.
    const auto is_output = [&](const Tracked& input) {
      return call.may_write(input.operand) &&
          (call.traits.is_operator || input.unwritten == input.operand.view.count());
    };
    for (const Tracked& input : own.inputs) {
      const auto is_same_output = [&](const Tracked& other) {
        return other.block.block == input.block.block && is_output(other);
      };
      if (input.block.get()) {
        set_cushion(
            *input.block.get(), std::any_of(own.inputs.begin(), own.inputs.end(), is_same_output));
      }
    }
  }

  static void listen_to_new_extension(const CheckedCall& call) {
    static auto* const known = new std::unordered_set<const char*>;
    std::unique_lock<std::recursive_mutex> lock(*heap_lock);
    const bool is_new = known->insert(call.signature.text).second;
    lock.unlock();
    if (is_new && torchs_gpu_allocate) listen_to_launches();
  }

  static bool must_stay_unchanged(const CheckedCall& call, const Operand& input) {
    constexpr size_t kLargestCopied = size_t{1} << 30;
    const auto may_change_it = [&](const Operand& other) {
      return call.may_write(other) && other.view.overlaps(input.view);
    };
    return input.view.bytes().size <= kLargestCopied &&
        std::none_of(call.inputs.begin(), call.inputs.end(), may_change_it);
  }

  static void keep_copy(Running& own, const Tracked& input) {
    const Bytes bytes = input.operand.view.bytes();
    const HeapLock lock(*heap_lock);
    Block* copy = heap_of(*input.operand.device).take({bytes.size, 16, false, true});
    if (!copy) return;
    copy->device->copy(copy->tensor, bytes.start);
    own.copies.push_back({input, copy});
  }

  static void compare_inputs(const Running& own) {
    for (const auto& [input, copy] : own.copies) {
      const View& view = input.operand.view;
      if (!input.block.get() || !copy->device->is_usable()) continue;
      const size_t width = std::min<size_t>(view.width, 8);
      const Hits hits = copy->device->scan(
          view.start, copy->tensor.start, copy->tensor.size / width, width, kIsNotZero);
      if (!hits.count) continue;
      const Word count = round_up(hits.count * width, view.width) / view.width;
      stop_at(
          about(input, {MistakeKind::kChangedInput, true, view.start + hits.first * width, count}));
    }
  }

  // The tensor is one that an extension has made, or has been free to write.
  static void examine_written(const CheckedCall& call, const Running& own, const Tracked& tensor) {
    const Operand& operand = tensor.operand;
    Block& block = *tensor.block.block;
    const bool is_new = operand.argument < 0;
    if (!(is_new || tensor.unwritten || own.inflow.taint) || !block.device->is_usable()) return;
    const Word nan_count = is_float(operand.view) ? scan(operand, is_nan(operand.view)).count : 0;
    const Hits left =
        nan_count || !is_float(operand.view) ? find_filler(operand, block.filler) : Hits{};
    if (!left.count && is_whole(operand.view, block)) block.filler = 0;
    if (left.count && (is_new || left.count < tensor.unwritten)) {
      note_gap(call, tensor, left, false);
    } else if (left.count && !taint_of(tensor)) {  // It has written nothing there.
      note_gap(call, tensor, left, left.count < operand.view.count());
    }
    const bool is_fresh = is_new || tensor.unwritten;
    if (is_fresh && nan_count > left.count) look_for_margins(own, operand);
    const bool is_carried =
        !left.count && (is_fresh || !taint_of(tensor)) && pass_on(call, own.inflow, tensor);
    if (is_fresh && nan_count > left.count && !is_carried && block.device->is_gpu()) {
      note_maker_of_nan(call, own);
    }
  }

  static void look_for_margins(const Running& own, const Operand& written) {
    const View& view = written.view;
    if (view.width < 4) return;
    const size_t shift = 8 * (view.width - 4);
    const Hits hits = scan(written, {Word{0x7fff0000} << shift, Word{kMarginMark} << shift, 0});
    uint32_t word = 0;
    char* place = view.start + hits.first * view.width;
    if (!hits.count ||
        !written.device->read({{place, sizeof word}}, reinterpret_cast<char*>(&word))) {
      return;
    }
    for (const Tracked& tensor : own.tensors) {
      const Block* block = tensor.block.get();
      if (!block || short_number(*block) != (word >> 8 & 255) ||
          (word & 0x7fff0000) != kMarginMark) {
        continue;
      }
      stop_at(about(
          tensor, {MistakeKind::kReadOutside, true, Margins(*block).place_of(word), view.width}));
    }
  }

  static void note_maker_of_nan(const CheckedCall& call, const Running& own) {
    const auto has_its_own = [](const Tracked& input) {
      const bool is_readable = input.block.get() && is_float(input.operand.view);
      return is_readable && !input.unwritten &&
          scan(input.operand, is_not_finite(input.operand.view)).count;
    };
    if (maker_of_nan || call.has_nan_number) return;
    if (std::none_of(own.inputs.begin(), own.inputs.end(), has_its_own)) {
      maker_of_nan = call.signature.text;
    }
  }

  // A tensor that resize_ has grown keeps its old elements.
  static void fill_results(const CheckedCall& call, const std::vector<Tracked>& tensors) {
    if (call.signature.written && !call.inputs.empty()) return;
    for (const Tracked& tensor : tensors) {
      if (tensor.is_result) fill_empty(*tensor.block.block, tensor.operand.view);
    }
  }

  // The sweeps take no more than a fiftieth of the time, and are at least a second apart.
  static void sweep_now_and_then() {
    using Clock = std::chrono::steady_clock;
    static Clock::time_point due = Clock::now() + std::chrono::seconds(1);
    if (Clock::now() < due) return;
    const HeapLock lock(*heap_lock);
    for (auto& [number, heap] : *heaps) {
      if (number >= 0 && gpu(number).is_usable()) gpu(number).wait_for_stream();
    }
    const Clock::time_point start = Clock::now();
    for (auto& [_, heap] : *heaps) heap.sweep();
    due = Clock::now() +
        std::max<Clock::duration>(std::chrono::seconds(1), 50 * (Clock::now() - start));
  }
};

inline void start_memory_check() {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  gdb_torch_memory.blocks = static_cast<Block*>(
      mmap(nullptr, kMostBlocks * sizeof(Block), PROT_READ | PROT_WRITE, flags, -1, 0));
  on_new_block = MemoryCheck::on_new_block;
  add_check(new MemoryCheck);
  const auto in_child = [] {
    new (heap_lock) std::recursive_mutex;  // Its owner was a thread of the parent.
    is_forked = true;
  };
  pthread_atfork([] { heap_lock->lock(); }, [] { heap_lock->unlock(); }, in_child);
  replace_host_allocator();
}

}  // namespace gdb_torch
