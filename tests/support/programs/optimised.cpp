// Built with -O2, so that arguments are gone once they have been used.
#include <ATen/core/TensorBase.h>

extern "C" void stop_here();

volatile long sink;

__attribute__((noipa)) void use(const at::TensorBase& gone, const at::TensorBase& kept) {
  sink = gone.numel();
  stop_here();
  sink = kept.numel();
}

// Through a pointer that the debugger cannot follow back to the caller's values.
void (*volatile indirect)(const at::TensorBase&, const at::TensorBase&) = use;

extern "C" void optimised(void** impls, long) {
  const auto* tensors = reinterpret_cast<const at::TensorBase*>(impls);
  indirect(tensors[0], tensors[1]);
}
