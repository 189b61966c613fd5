// The training check's function for Python. records.h describes it.
#include "checks/training/check.h"

namespace gdb_torch {

const Way* gdb_torch_follow_parameters(const Word* tensors, Word count) {
  training::follower.follow(tensors, count);
  runtime.add_check(training::follower);
  return training::follower.ways;
}

}  // namespace gdb_torch
