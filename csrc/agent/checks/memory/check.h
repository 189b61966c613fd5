// What the memory check does around each call. The guards themselves need nothing of it.
#pragma once

#include "checks/memory/allocators.h"
#include "checks/memory/following.h"
#include "checks/memory/outsiders.h"
#include "hooks/launches.h"

namespace gdb_torch::memory {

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
    if (call.traits.is_foreign || call.traits.is_generated) memory_state.has_other_code = true;
    if (call.traits.is_foreign) prepare_for_extension(call, own);
    own.inflow = Inflow(call, own.inputs);
  }

  void end(const CheckedCall& call) override {
    Running& own = running(call);
    std::vector<Tracked>& tensors = own.tensors;
    gather_tensors(call, own);
    if (call.traits.makes_empty) fill_results(call, tensors);
    if (call.traits.adopts_data) forget_inner_maker(call);
    if (!call.signature.computes_nothing) check_margins(call, tensors, true);
    if (call.traits.is_foreign) {
      check_outsiders(call, own);
      compare_inputs(own);
    }
    if (!call.traits.is_scope && !call.signature.computes_nothing) follow_elements(call, own);
    own.inflow.stop_if_gradient();
    own.inflow.finish();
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

  // Python is about to read the tensor's elements, or to save them.
  static void on_elements_read(c10::TensorImpl* impl, Sink sink) {
    const Tracked tensor = tracked(impl);
    for (const Source& source : sources_in(tensor)) {
      stop_at_sink(source.taint, sink, tensor.operand.storage);
    }
  }

  void note_loan(c10::TensorImpl* impl, Loan loan) override {
    loan == Loan::kToNumpy ? on_given_to_numpy(impl) : on_address_taken(impl);
  }

  // Python is about to take the tensor's address, through which any code may read and write it.
  static void on_address_taken(c10::TensorImpl* impl) {
    const Tracked tensor = tracked(impl);
    Block* block = tensor.block.get();
    if (!block) return;
    block->is_exposed = true;
    if (block->device->is_gpu()) memory_state.has_other_code = true;
    if (!block->device->is_gpu()) expose(*block, tensor.operand.view);
    const CheckedCall* call = checked_calls().innermost();
    const std::vector<Taint> taints = taints_of(tensor);
    if (taints.empty() || (call && !call->traits.is_scope)) return;
    note_loss(taints[0], kLostToOtherCode);
    keep_only_fillers(tensor);
  }

  static void on_given_to_python(c10::TensorImpl* impl) { on_elements_read(impl, Sink::kPython); }

  // An array shares the tensor's memory, and it cannot be seen which elements NumPy then reads.
  static void on_given_to_numpy(c10::TensorImpl* impl) {
    const Tracked tensor = tracked(impl);
    const std::vector<Source> sources = sources_in(tensor);
    if (sources.empty()) return;
    memory_state.coverage.skip(kLostToNumpy);
    note_first_loss(sources[0].taint, "method\tnumpy()");
    keep_only_fillers(tensor);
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
    std::vector<RestOfPage> shared;
    Inflow inflow;

    void clear() {
      for (const Copy& copy : copies) {
        const Locked locked(memory_state.lock);
        heap_of(*copy.block->device).give_back(*copy.block);
      }
      inputs.clear();
      tensors.clear();
      made.clear();
      copies.clear();
      shared.clear();
      inflow = {};
    }
  };

  static Running& running(const CheckedCall& call) { return state_of<Running>(call); }

  static Tracked tracked(c10::TensorImpl* impl) {
    const std::optional<Operand> operand = operand_of(impl, 0);
    return operand ? Tracked{*operand, BlockRef(live_block(operand->storage))} : Tracked{};
  }

  // Any other taint could go stale, once code that is not checked may write to the tensor.
  static void keep_only_fillers(const Tracked& tensor) {
    std::vector<Taint> taints = taints_of(tensor);
    const auto could_go_stale = [](const Taint& taint) { return taint.spread != Taint::kFiller; };
    taints.erase(std::remove_if(taints.begin(), taints.end(), could_go_stale), taints.end());
    set_taints(tensor, taints);
  }

  static void expose(Block& block, const View& view, bool fills_slack = true) {
    const Locked locked(memory_state.lock);
    block.is_exposed = true;
    if (view.start) line_for(block, view);
    if (fills_slack) fill_slack(block);
  }

  // torch.tensor makes its tensor with an operator that the user has not called, and then has it
  // adopted. Only the line is worth telling.
  static void forget_inner_maker(const CheckedCall& call) {
    const Site here = current_site();
    for (const Operand& input : call.inputs) {
      Block* block = live_block(input.storage);
      if (!block || block->is_maker_running || !here.frame_count) continue;
      Site& made = block->made;
      if (made.frame_count && here.frames[0] == made.frames[0]) {
        made.call = nullptr;
      }
    }
  }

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
      if (!block->view.start) {
        const Locked locked(memory_state.lock);  // Another thread's sweep reads the view.
        block->view = result.view;
      }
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
        Block& block = *made.get();
        expose(block, block.view, call.traits.makes_output || !block.device->is_gpu());
        if (call.traits.makes_output) set_cushion(block, true);
        running(*around).made.push_back(made);
      } else {
        made.get()->is_maker_running = false;
      }
    }
  }

  static void set_cushion(Block& block, bool is_wanted) {
    const Locked locked(memory_state.lock);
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
      const bool looks_far = call.traits.is_foreign && (has_run || !device->is_gpu());
      if (!damage_of(*device, blocks, looks_far).block) continue;
      const Locked locked(memory_state.lock);  // Another thread may have been changing a pattern.
      const Damage damage = damage_of(*device, blocks, looks_far);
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
    listen_to_frees();
    if (memory_state.torchs_gpu_allocate) listen_to_launches(Launcher::kExtensions);
    launches.count = 0;
    ++memory_state.coverage.examined;
    quarantine.is_open = true;
    for (Tracked& input : own.inputs) {
      Block* block = input.block.get();
      if (!block) {
        count_outsider(input.operand);
        if (is_shared_memory(input.operand)) own.shared.emplace_back(input.operand);
      }
      if (!block || !block->device->is_usable()) continue;
      expose(*block, input.operand.view);
      const Hits hits = find_filler(input.operand, load_shared(block->filler));
      input.unwritten = hits.count;
      if (!hits.count && is_whole(input.operand.view, *block)) store_shared(block->filler, 0U);
      if (hits.count && !call.may_write(input.operand) && !has_own_gap(input)) {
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

  static void check_outsiders(const CheckedCall& call, const Running& own) {
    for (const RestOfPage& rest : own.shared) rest.stop_if_changed();
    for (const Operand& result : call.results) {
      if (live_block(result.storage)) continue;
      const auto is_given = [&](const Operand& input) { return input.storage == result.storage; };
      if (std::none_of(call.inputs.begin(), call.inputs.end(), is_given)) {
        stop_if_dangling(call, result);
      }
      count_outsider(result);
    }
    if (!extension_around(call)) quarantine.close();
    forget_dead_outsiders();
  }

  static bool must_stay_unchanged(const CheckedCall& call, const Operand& input) {
    const auto may_change_it = [&](const Operand& other) {
      return call.may_write(other) && other.view.overlaps(input.view);
    };
    return std::none_of(call.inputs.begin(), call.inputs.end(), may_change_it);
  }

  static void keep_copy(Running& own, const Tracked& input) {
    constexpr size_t kLargest = size_t{1} << 30;
    const Bytes bytes = input.operand.view.bytes();
    const Locked locked(memory_state.lock);
    GuardedHeap& heap = heap_of(*input.operand.device);
    Block* copy = bytes.size > kLargest ? nullptr : heap.take({bytes.size, 16, false, true});
    if (!copy) return memory_state.coverage.skip("inputs too large to be checked for changes");
    copy->device->copy(copy->tensor, bytes.start);
    own.copies.push_back({input, copy});
  }

  static void compare_inputs(const Running& own) {
    for (const auto& [input, copy] : own.copies) {
      const View& view = input.operand.view;
      if (!input.block.get() || !copy->device->is_usable()) continue;
      const size_t width = std::min<size_t>(view.width, 8);
      Search changes{view.start, copy->tensor.size / width, width, kIsNotZero};
      changes.other = copy->tensor.start;
      const Hits hits = scan(*copy->device, changes);
      if (!hits.count) continue;
      const Word count = round_up(hits.count * width, view.width) / view.width;
      stop_at(
          about(input, {MistakeKind::kChangedInput, true, view.start + hits.first * width, count}));
    }
  }

  static void follow_elements(const CheckedCall& call, Running& own) {
    for (const Tracked& tensor : own.tensors) {
      const bool is_written = tensor.operand.argument < 0 || call.may_write(tensor.operand);
      if (!is_written || !tensor.block.get()) continue;
      if (call.traits.is_foreign) {
        examine_written(call, own, tensor);
      } else if (tensor.is_result || tensor.operand.argument >= 0) {
        own.inflow.pass_on(tensor);
      }
    }
    if (own.inflow.is_empty()) return;
    // What it has written to other memory, or to a tensor that it has resized, is not followed.
    for (const Operand& result : call.results) {
      const auto has_it = [&](const Tracked& each) {
        return each.operand.storage == result.storage;
      };
      const bool is_tracked = std::any_of(own.tensors.begin(), own.tensors.end(), has_it);
      if (!is_tracked) own.inflow.pass_on({result});
    }
  }

  // The tensor is one that an extension has made, or has been free to write.
  static void examine_written(const CheckedCall& call, Running& own, const Tracked& tensor) {
    const Operand& operand = tensor.operand;
    Block& block = *tensor.block.block;
    if (std::exchange(block.is_unfilled, false)) {
      memory_state.coverage.skip(
          "outputs in which unwritten elements cannot be seen, for their type or their size");
    }
    const bool is_carried = own.inflow.pass_on(tensor);
    const bool is_new = operand.argument < 0;
    if (!(is_new || tensor.unwritten) || !block.device->is_usable()) return;
    const Word nan_count = count_nan(operand);
    const Hits left =
        nan_count || !is_float(operand.view) ? find_filler(operand, block.filler) : Hits{};
    if (left.count && (is_new || left.count < tensor.unwritten)) {
      note_gap(call, tensor, left, false);
    } else if (left.count && !has_own_gap(tensor)) {  // It has written nothing there.
      note_gap(call, tensor, left, left.count < operand.view.count());
    }
    if (own.inflow.is_empty()) note_sums_of_filler(call, tensor, left.count);
    if (!left.count && is_whole(operand.view, block)) block.filler = 0;
    if (nan_count <= left.count) return;
    look_for_margins(own, operand);
    const bool loses_bits = block.device->is_gpu() || operand.view.width < 4;
    if (loses_bits ? !is_carried : has_far_word(operand)) note_maker_of_nan(call, own);
  }

  // Finds float32 or float64 elements whose top word has these bits, whether quiet or not.
  static Hits find_word(const Operand& written, uint32_t word, uint32_t mask) {
    mask &= ~words_of(lining_for(written.view)).quiet;
    const size_t shift = 8 * (written.view.width - 4);
    return scan(written, {Word{mask} << shift, Word{word} << shift, 0});
  }

  static bool has_far_word(const Operand& written) {
    return find_word(written, words_of(lining_for(written.view)).far, 0x7fffffff).count;
  }

  static void look_for_margins(const Running& own, const Operand& written) {
    const View& view = written.view;
    if (view.width < 4) return;
    const PatternWords words = words_of(lining_for(view));
    const Hits hits = find_word(written, words.near, 0x7fff0000);
    uint32_t word = 0;
    char* place = view.start + hits.first * view.width;
    if (!hits.count ||
        !written.device->read({{place, sizeof word}}, reinterpret_cast<char*>(&word))) {
      return;
    }
    for (const Tracked& tensor : own.tensors) {
      const Block* block = tensor.block.get();
      if (!block || short_number(*block) != (word >> 8 & 255) ||
          (word & 0x7fff0000 & ~words.quiet) != words.near) {
        continue;
      }
      stop_at(about(
          tensor, {MistakeKind::kReadOutside, true, Margins(*block).place_of(word), view.width}));
    }
  }

  // A GPU's arithmetic loses the bits of a NaN, and the pattern of the slack does not say whose it
  // is. So this is only a suspicion.
  static void note_maker_of_nan(const CheckedCall& call, const Running& own) {
    const auto has_its_own = [](const Tracked& input) {
      const bool is_readable = input.block.get() && is_float(input.operand.view);
      return is_readable && !input.unwritten &&
          scan(input.operand, is_not_finite(input.operand.view)).count;
    };
    const Locked locked(memory_state.lock);
    if (memory_state.suspects.maker_of_nan || call.has_nan_number) return;
    if (std::none_of(own.inputs.begin(), own.inputs.end(), has_its_own)) {
      memory_state.suspects.maker_of_nan = call.signature.text;
      memory_state.coverage.seen.add("makers of NaN");  // A forked child shares only this.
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
    if (Clock::now() < memory_state.next_sweep.load()) return;
    const Locked locked(memory_state.lock);
    for (auto& [number, heap] : memory_state.heaps) {
      if (number >= 0 && devices.gpu(number).is_usable()) devices.gpu(number).wait_for_stream();
    }
    const Clock::time_point start = Clock::now();
    for (auto& [_, heap] : memory_state.heaps) heap->sweep();
    memory_state.next_sweep = Clock::now() +
        std::max<Clock::duration>(std::chrono::seconds(1), 50 * (Clock::now() - start));
  }
};

inline void start_memory_check() {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE;
  void* table = mmap(nullptr, kMostBlocks * sizeof(Block), PROT_READ | PROT_WRITE, flags, -1, 0);
  if (table == MAP_FAILED) {
    return memory_state.coverage.fail("there is no memory for its table");
  }
  gdb_torch_memory.blocks = table;
  memory_state.next_sweep = std::chrono::steady_clock::now() + std::chrono::seconds(1);
  memory_state.on_new_block = MemoryCheck::on_new_block;
  find_function(
      memory_state.named_shared_memory_of, "libshm.so",
      "_ZN21THManagedMapAllocator11fromDataPtrERKN3c107DataPtrE");
  runtime.fills_empty_tensors = true;
  runtime.add_check(*new MemoryCheck);
  replace_host_allocator();
}

inline void finish_memory_check(bool has_used_gpu) {
  if (!is_replaced(c10::GetCPUAllocator(), allocate_on_host)) {
    memory_state.coverage.fail("the program has an allocator of its own for the CPU");
  } else if (has_used_gpu && !gpu_allocator()) {
    memory_state.coverage.fail("on a GPU it needs torch 2.0 or newer, built for CUDA");
  } else if (has_used_gpu && !is_replaced(gpu_allocator(), allocate_on_gpu)) {
    memory_state.coverage.fail("the program has an allocator of its own for the GPU");
  }
  const Locked locked(memory_state.lock);
  for (auto& [_, heap] : memory_state.heaps) heap->sweep();
}

}  // namespace gdb_torch::memory
