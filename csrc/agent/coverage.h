// What a check has examined, and what it has had to skip. gdb_torch/target/checks/coverage.py
// reads this, and an all-clear is printed only together with it.
#pragma once

#include <atomic>
#include <cstdint>

namespace gdb_torch {

using Word = uint64_t;

struct Coverage {
  static constexpr int kMostReasons = 32;

  struct Skipped {
    std::atomic<const char*> reason;
    std::atomic<Word> count;
  };

  std::atomic<Word> examined;
  std::atomic<const char*> obstacle;  // Why the check could not do its work, or null.
  Skipped skipped[kMostReasons];

  // `reason` is a literal that can stand before a count, such as "sparse tensors".
  void skip(const char* reason) {
    for (Skipped& each : skipped) {
      const char* known = nullptr;
      if (each.reason.compare_exchange_strong(known, reason) || known == reason) {
        ++each.count;
        return;
      }
    }
  }

  // The program then gets no all-clear, and exits with status 2. The first obstacle is kept.
  void fail(const char* why) {
    const char* none = nullptr;
    obstacle.compare_exchange_strong(none, why);
  }
};

}  // namespace gdb_torch
