// Logs the dispatcher's operators and the nodes of autograd, through at::RecordFunction.
#pragma once

#include <ATen/core/function_schema.h>
#include <ATen/record_function.h>

#include <string_view>
#include <utility>

#include "log.h"

#ifdef GDB_TORCH_NEEDS_DISPATCHER
#include <ATen/core/dispatch/Dispatcher.h>
#endif

namespace gdb_torch {

// Older releases do not give a RecordFunction's schema, so there it is looked up by name.
inline auto schema_of(const at::RecordFunction& call) {
#ifdef GDB_TORCH_NEEDS_DISPATCHER
  c10::optional<c10::FunctionSchema> schema;
  if (const auto name = call.operator_name()) {
    if (const auto found = c10::Dispatcher::singleton().findSchema(*name)) schema = found->schema();
  }
  return schema;
#else
  return call.operator_schema();
#endif
}

inline const char* make_signature(const at::RecordFunction& call) {
  const auto schema = schema_of(call);
  if (!schema) {
    const bool is_node = call.scope() == at::RecordScope::BACKWARD_FUNCTION;
    return intern(std::string(is_node ? "autograd\t" : "scope\t") + call.name() + "\t\t");
  }
  std::string text = "operator\t" + schema->name() + "\t" + schema->overload_name() + "\t";
  for (const c10::Argument& argument : schema->arguments()) text += argument.name() + ",";
  return intern(text);
}

// Making a signature is slow, so each thread remembers them. An operator's overloads share a text,
// but each keeps it at an address of its own. Other names come and go at the same few addresses.
inline const char* signature_of(const at::RecordFunction& call) {
  struct Known {
    Word key;
    const char* signature;
  };
  constexpr size_t kSets = 1021;
  static thread_local Known cache[kSets][2];
  const char* name = call.name();
  const Word key = std::hash<std::string_view>()(name) + 31 * reinterpret_cast<Word>(name) +
      static_cast<Word>(call.scope());
  auto& [newer, older] = cache[key % kSets];
  if (older.key == key) return older.signature;
  if (newer.key != key) older = std::exchange(newer, Known{key, make_signature(call)});
  return newer.signature;
}

inline void add_value(Recorder& record, const c10::IValue& value, bool is_item = false) {
  if (value.isTensor()) {
    const at::Tensor& tensor = value.toTensor();
    tensor.defined() ? record.add_tensor(tensor.unsafeGetTensorImpl()) : record.add(kNone);
  } else if (value.isNone()) {
    record.add(kNone);
  } else if (value.isInt()) {
    record.add(kInt, value.toInt());
  } else if (value.isBool()) {
    record.add(kBool, value.toBool());
  } else if (value.isDouble()) {
    record.add_float(value.toDouble());
  } else if (value.isString()) {
    record.add_text(value.toStringRef().data(), value.toStringRef().size());
  } else if (value.isDevice()) {
    record.add_device(value.toDevice());
  } else if (value.isList() && !is_item) {
    const auto items = value.toListRef();
    const size_t kept = record.add_list(items.size());
    for (size_t position = 0; position < kept; ++position) add_value(record, items[position], true);
  } else {
    record.add(kOther);
  }
}

inline std::unique_ptr<at::ObserverContext> on_operator_start(const at::RecordFunction& call) {
  if (call.isAsync()) return nullptr;
  Recorder record(&call, signature_of(call));
  for (const c10::IValue& value : call.inputs()) add_value(record, value);
  record.finish();
  return nullptr;
}

inline void on_operator_end(const at::RecordFunction& call, at::ObserverContext*) {
  if (!call.isAsync()) end_call(&call);
}

inline void log_operators() {
  at::addGlobalCallback(
      at::RecordFunctionCallback(on_operator_start, on_operator_end)
          .needsInputs(true)
          .scopes({at::RecordScope::FUNCTION, at::RecordScope::BACKWARD_FUNCTION}));
}

}  // namespace gdb_torch
