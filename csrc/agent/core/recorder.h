// Writes each call into the operator log.
#pragma once

#include <c10/core/ScalarTypeToTypeMeta.h>

#include "core/log.h"
#include "device/devices.h"
#include "history/historian.h"

namespace gdb_torch {

// Stores that bypass the processor's caches would hold up torch's next atomic operation. So the
// lines for the next record are fetched ahead instead.
template <size_t kCapacity>
void append(const CallRecord& record, Word* ring, Word& written) {
  constexpr size_t kWordsInALine = 8;
  const size_t size = record.size, first = written % kCapacity;
  const size_t before_end = std::min(size, kCapacity - first);
  std::copy_n(record.words(), before_end, ring + first);
  std::copy_n(record.words() + before_end, size - before_end, ring);
  ring[(first + size) % kCapacity] = size;
  std::atomic_signal_fence(std::memory_order_seq_cst);
  written += size + 1;
  for (size_t at = 0; at <= size; at += kWordsInALine) {
    __builtin_prefetch(ring + (first + at + kRecordWords / 2) % kCapacity, 1, 0);
  }
}

inline bool is_index_type(Word dtype) {
  return dtype == static_cast<Word>(c10::kLong) || dtype == static_cast<Word>(c10::kInt);
}

// Writes the record of a call that is beginning. What does not fit in it is left out.
class Recorder {
 public:
  Recorder(
      ThreadLog& log, const void* owner, const Signature& signature, Word ordinal = 0,
      NodeId node = {})
      : log_(log), owner_(owner), signature_(signature) {
    Word& untouched_throw = gdb_torch_log.untouched_throw;
    if (load_shared(untouched_throw)) store_shared(untouched_throw, Word{0});
    if (log_.depth >= kDeepest) return;
    record_ = &log_.running[log_.depth];
    const RecordRoom* caller = log_.depth ? record_ - 1 : nullptr;
    record_->sequence = 0;
    record_->signature = signature.text;
    record_->captured = 0;
    record_->graph = ordinal ? replayed_graph : 0;
    if (devices.is_capturing.load(std::memory_order_relaxed)) historian.mark_as_captured(*record_);
    record_->ordinal = ordinal;
    record_->run = caller ? caller->run : 0;
    record_->depth = log_.depth;
    record_->node = record_->place = record_->step = 0;
    record_->batch = 0;
    record_->stream = 0;
    record_->caller = 0;
    if (caller) record_->caller = caller->sequence ? caller->sequence : caller->caller;
    const void* frame = newest_python_frame();
    log_.frames[log_.depth] = frame;
    const bool is_same_line = caller && is_at(frame, *caller);
    is_step_ = is_same_line && log_.kinds[log_.depth - 1].origin == Origin::kTorch;
    auto* frames = reinterpret_cast<Position*>(record_->rest);
    if (is_step_) {
      record_->frame_count =
          wants_arguments() ? caller->frame_count : std::min<Word>(caller->frame_count, 1);
      std::copy_n(caller->frames(), record_->frame_count, frames);
    } else if (
        is_same_line && log_.frames[log_.depth - 1] == frame && !signature.is_far_from_user) {
      record_->frame_count = std::min<Word>(caller->frame_count, kFramesOfACall);
      std::copy_n(caller->frames(), record_->frame_count, frames);
    } else {
      const size_t most = signature.is_far_from_user ? 3 * kFramesOfACall : kFramesOfACall;
      record_->frame_count = note_frames(frame, frames, most);
    }
    size_ = start_of_arguments(*record_);
    log_.began[log_.depth] = 0;
    // The views that a node of autograd makes are many, and tell nothing.
    const bool is_nodes_view = is_same_line && caller->node && signature.is_view;
    if ((is_step_ && !node.is_running) || is_nodes_view) {
      record_->place = caller->place;
      record_->step = caller->step;
    } else if (historian.is_on()) {
      historian.locate(*record_, caller, frame, node);
    }
  }

  // This one adds to the record of a call that is running.
  Recorder(ThreadLog& log, RecordRoom& running)
      : log_(log), owner_(nullptr), signature_{}, record_(&running), size_(running.size) {}

  size_t size() const { return size_; }

  bool is_step() const { return is_step_; }

  // A view that one of torch's own operators makes for itself has only its name.
  bool wants_arguments() const { return !(is_step_ && signature_.computes_nothing); }

  // The call counts as running only once its record is whole.
  void finish() {
    if (record_) {
      record_->size = size_;
      if (gdb_torch_history.batches && !is_step_) historian.mark_samples(*record_);
      log_.owners[log_.depth] = owner_;
      log_.kinds[log_.depth] = signature_;
      log_.is_risky[log_.depth] = is_risky();
      copy_indices();
      if (cuda_device_ != kNoDevice && !signature_.computes_nothing) keep();
    }
    std::atomic_signal_fence(std::memory_order_seq_cst);
    ++log_.depth;
  }

  void add(Tag tag, Word value = 0) {
    if (has_room(kWordsOf<Argument>)) put(Argument{tag, value});
  }

  void add_keyword(const char* name) {
    add(Tag::kKeyword, reinterpret_cast<Word>(runtime.intern(name)));
  }

  void add_float(double value) { add(Tag::kFloat, field<Word>(&value, 0)); }

  void add_text(const char* text, size_t length) {
    if (!has_room(kWordsOf<Argument> + kWordsOf<TextStart>)) return;
    TextStart start{};
    std::memcpy(start.text, text, std::min(length, sizeof start));
    add(Tag::kText, length);
    put(start);
  }

  // The call is one of a compiled region's, forward or backward.
  void set_run(Word number) {
    if (record_) record_->run = number;
  }

  // Then its steps are not heard.
  void count_as_leaf() { signature_.is_leaf = true; }

  // Then its steps are not heard, and it is not kept for a GPU.
  void count_as_view() { signature_.is_leaf = signature_.computes_nothing = true; }

  // For a call that launches kernels, though it is given no tensor.
  void use_current_cuda_device() { cuda_device_ = kCurrentDevice; }

  void add_device(c10::Device device) {
    LoggedDevice logged{};
    logged.index = static_cast<uint16_t>(device.index());
    logged.type = static_cast<uint8_t>(device.type());
    add(Tag::kDevice, field<Word>(&logged, 0));
  }

  // Returns how many of the items must follow.
  size_t add_list(size_t length) {
    const ListLength logged{std::min(length, kMostItems), length};
    add(Tag::kList, field<Word>(&logged, 0));
    return logged.kept;
  }

  void add_tensor(c10::TensorImpl* impl) {
    const bool is_described = is_plain(impl);
    const size_t described = is_described ? kWordsOf<TensorFacts> + 2 * impl->dim() : 1;
    if (!has_room(kWordsOf<Argument> + described)) return;
    add(Tag::kTensor, reinterpret_cast<Word>(impl));
    if (!is_described) {
      const c10::DispatchKeySet keys = impl->key_set();
      has_sparse_ |= keys.has(c10::DispatchKey::SparseCPU);
      has_sparse_ |= keys.has(c10::DispatchKey::SparseCsrCPU);
      put(Word{0});
      return;
    }
    const TensorFacts facts = facts_of(impl);
    put(facts);
    for (int64_t size : impl->sizes()) put(size);
    for (int64_t stride : impl->strides()) put(stride);
    if (facts.device_type != static_cast<Word>(c10::kCUDA)) return;
    cuda_device_ = static_cast<int16_t>(facts.device_index);
    has_integers_ |= is_index_type(facts.dtype);
  }

 private:
  // Each module around a call takes three frames, and DDP takes four.
  static constexpr size_t kFramesOfACall = 16;
  static constexpr size_t kMostItems = 16;  // Of a list.
  static constexpr size_t kIndexBytes = 1 << 17;

  bool has_room(size_t count) {
    is_full_ |= !record_ || size_ + count > kRecordWords;
    return !is_full_;
  }

  template <typename Item>
  void put(const Item& item) {
    std::memcpy(&record_->rest[size_ - kWordsOf<CallRecord>], &item, sizeof item);
    size_ += kWordsOf<Item>;
  }

  // The steps of a sparse operator on the CPU trust their indices. A bad one makes them overwrite
  // the heap, and often the indices with it.
  void copy_indices() {
    const Word depth = log_.depth;
    CopyTable*& copies = log_.copies[depth];
    if (copies) clear(*copies);
    log_.is_in_sparse_call[depth] = has_sparse_ || (depth && log_.is_in_sparse_call[depth - 1]);
    if (!log_.is_in_sparse_call[depth] || signature_.computes_nothing) return;
    if (!copies) copies = map_array<CopyTable>(1);
    for_each_tensor(*record_, [&](const LoggedTensor& tensor) {
      if (is_index_type(tensor.facts.dtype) && tensor.is_on_host()) {
        add_copy(*copies, tensor.bytes(), kIndexBytes);
      }
    });
  }

  // A kernel may run long after its call has returned, so the record is kept.
  [[gnu::noinline]] void keep() {
    if (signature_.is_extensions() && runtime.on_extensions_gpu_call) {
      runtime.on_extensions_gpu_call();
    }
    record_->sequence = ++runtime.sequence;
    if (!gdb_torch_log.launches_block && !record_->captured) record_->stream = stream_word();
    if (!log_.ring) log_.ring = map_array<Word>(kRingWords);
    append<kRingWords>(*record_, log_.ring, log_.written);
    if (!record_->captured) return;
    if (!is_step_) historian.note_captured(*record_);
    const Locked locked(runtime.lock);
    if (!gdb_torch_log.captured) gdb_torch_log.captured = map_array<Word>(kCapturedWords);
    append<kCapturedWords>(*record_, gdb_torch_log.captured, gdb_torch_log.captured_written);
  }

  // The kernels that are likeliest to fault are an extension's, and those that may take indices.
  bool is_risky() const {
    const bool may_index = has_integers_ && !signature_.is_leaf && !is_step_;
    return signature_.is_extensions() || may_index;
  }

  // The steps inside one of torch's own operators are on its stream, and get no marks.
  Word stream_word() const {
    const Word callers = is_step_ ? (record_ - 1)->stream : 0;
    if (callers) return callers & ~kIsMarked;
    const bool is_urgent = is_risky() || log_.has_left_risky_call;
    log_.has_left_risky_call = false;
    const Need need = is_urgent ? Need::kUrgent : Need::kUsual;
    return devices.marks.note(cuda_device_, record_->sequence, need);
  }

  ThreadLog& log_;
  const void* owner_;
  Signature signature_;
  // Whether one of torch's own operators makes this call, with no Python between.
  bool is_step_ = false;
  RecordRoom* record_ = nullptr;
  size_t size_ = 0;
  bool is_full_ = false, has_integers_ = false, has_sparse_ = false;
  int cuda_device_ = kNoDevice;
};

// An extension often makes its kernels' buffers by resizing empty tensors. Such a call is kept a
// second time as it ends, with the memory that the tensor has got.
inline void keep_new_buffer(ThreadLog& log, Word depth) {
  RecordRoom& record = log.running[depth];
  const bool is_extensions = depth && log.kinds[depth - 1].origin == Origin::kExtension;
  if (!is_extensions || !record.sequence) return;
  Word* first = &record.rest[start_of_arguments(record) - kWordsOf<CallRecord>];
  const auto argument = field<Argument>(first, 0);
  auto facts = field<TensorFacts>(first, sizeof argument);
  if (argument.tag != Tag::kTensor || !facts.storage) return;
  auto* impl = field<c10::TensorImpl*>(&argument.value, 0);
  c10::StorageImpl* storage = impl->unsafe_storage().unsafeGetStorageImpl();
  facts.data = static_cast<char*>(data_of(storage, 0));
  facts.storage_bytes = storage->nbytes();
  std::memcpy(first + kWordsOf<Argument>, &facts, sizeof facts);
  append<kRingWords>(record, log.ring, log.written);
}

// The record of the call that `owner` began, if that is the innermost and is in the history.
inline const CallRecord* record_for_history(const void* owner) {
  const ThreadLog* log = own_log;
  if (!log || !log->depth || log->depth > kDeepest) return nullptr;
  const Word depth = log->depth - 1;
  return log->owners[depth] == owner && log->began[depth] ? &log->running[depth] : nullptr;
}

// Ends the call that `owner` began, and any inside it that did not end in this thread.
inline void end_call(const void* owner) {
  ThreadLog& log = thread_log();
  if (log.depth > kDeepest) {
    --log.depth;
    return;
  }
  for (Word depth = log.depth; depth-- > 0;) {
    if (log.owners[depth] == owner) {
      log.depth = depth;
      log.has_left_risky_call |= log.is_risky[depth];
      if (log.kinds[depth].resizes) keep_new_buffer(log, depth);
      return;
    }
  }
}

}  // namespace gdb_torch
