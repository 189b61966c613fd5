// Keeps the latest C++ exceptions, in case no debugger has examined the fatal one as it was thrown.
// By the time that one has ended the program, its frames and many of its tensors are gone. So each
// is recorded with its stack, its calls, and copies of their smaller CPU tensors.
#pragma once

#include <c10/util/Exception.h>
#include <execinfo.h>
#include <unwind.h>

#include <new>
#include <stdexcept>
#include <vector>

#include "core/copies.h"
#include "core/log.h"
#include "history/historian.h"
#include "hooks/hooking.h"

namespace gdb_torch {

template <typename Base>
const Base* as_base(const std::type_info* type, void* object) {
  return typeid(Base).__do_catch(type, &object, 1) ? static_cast<const Base*>(object) : nullptr;
}

// Another class's what() may run any code, and pybind11's takes the GIL.
inline const char* message_of(const std::type_info* type, void* object) {
  if (const auto* error = as_base<c10::Error>(type, object)) return error->msg().c_str();
  if (const auto* error = as_base<std::runtime_error>(type, object)) {
    return error->std::runtime_error::what();
  }
  if (const auto* error = as_base<std::logic_error>(type, object)) {
    return error->std::logic_error::what();
  }
  return *type == typeid(std::bad_alloc) ? "std::bad_alloc" : "";
}

// Indices and labels are small, so the smallest come first.
inline void copy_tensors(Throw& kept) {
  std::vector<Bytes> spans;
  for (Word depth = 0; depth < kept.depth; ++depth) {
    for_each_tensor(kept.running[depth], [&](const LoggedTensor& tensor) {
      if (tensor.is_on_host()) spans.push_back(tensor.bytes());
    });
  }
  std::sort(spans.begin(), spans.end(), [](Bytes first, Bytes second) {
    return std::pair(first.size, first.start) < std::pair(second.size, second.start);
  });
  for (const Bytes span : spans) add_copy(kept.copies, span, kCopiedBytes);
}

inline void add_running_calls(Throw& kept, Word number) {
  kept.depth = copy_running_calls(kept.running);
  clear(kept.copies);
  // Copying takes memory, and values do not explain a lack of it.
  const auto& type = *static_cast<const std::type_info*>(kept.type_info);
  if (type != typeid(std::bad_alloc)) copy_tensors(kept);
  historian.keep_storages_of(kept, number);
}

inline void keep_throw(void* exception, bool is_rethrow) {
  constexpr size_t kHeaderBytes = 112;  // The size of __cxa_exception, which begins with the type.
  const auto* type = field<const std::type_info*>(exception, -static_cast<int64_t>(kHeaderBytes));
  const char* message = message_of(type, exception);
  if (!*message) return;
  const Locked locked(runtime.lock);
  Throw* kept = gdb_torch_log.throws;
  Throw* oldest = kept;
  for (; kept; kept = kept->older) {
    if (is_rethrow && kept->exception == exception && kept->number && !kept->is_gone) {
      // OpenMP's threads are inside no call, and pass their exception to the one that is.
      if (!kept->depth) add_running_calls(*kept, kept->number);
      return;
    }
    if (kept->exception == exception) kept->is_gone = true;
    if (kept->number < oldest->number) oldest = kept;
  }
  oldest->number = 0;
  oldest->exception = exception;
  oldest->is_gone = false;
  oldest->translations_before = load_shared(gdb_torch_log.translation_count);
  oldest->type_info = type;
  oldest->frame_count = backtrace(oldest->frames, kNativeFrames);
  std::strncpy(oldest->message, message, kMessageBytes - 1);
  add_running_calls(*oldest, gdb_torch_log.throw_count + 1);
  oldest->number = ++gdb_torch_log.throw_count;
  store_shared(gdb_torch_log.untouched_throw, oldest->number);
}

inline _Unwind_Reason_Code raise_exception(_Unwind_Exception* header) {
  constexpr Word kMark = 0x474e5543432b2b00;  // "GNUCC++", and then 1 for std::rethrow_exception.
  constexpr int64_t kPrimaryException = -80;
  static thread_local bool is_keeping = false;
  if ((header->exception_class & ~Word{1}) == kMark && !is_keeping) {
    const bool is_rethrow = header->exception_class & 1;
    is_keeping = true;
    try {
      keep_throw(is_rethrow ? field<void*>(header, kPrimaryException) : header + 1, is_rethrow);
    } catch (const std::exception&) {  // Memory has run out, and this throw goes unrecorded.
    }
    is_keeping = false;
  }
  return _Unwind_RaiseException(header);
}

// Every throw passes through this one call in the C++ runtime. Untouched pages take no memory.
inline void keep_throws() {
  if (gdb_torch_log.throws) return;
  Throw* newest = nullptr;
  for (size_t count = 0; count < kKeptThrows; ++count) {
    Throw* older = std::exchange(newest, map_array<Throw>(1));
    newest->older = older;
    newest->running = map_array<RecordRoom>(kDeepest);
    newest->copies.room = map_array<char>(kCopiedBytes);  // Memory may run out later.
  }
  gdb_torch_log.throws = newest;
  void* frame;
  backtrace(&frame, 1);  // The first call loads a library, which a throw should not wait for.
  hook("/libstdc++", "_Unwind_RaiseException", raise_exception);
}

}  // namespace gdb_torch
