// The messages between a held process and its attendant, and what Python calls in standby's
// library. The process sends a Notice, and then answers each Request.
#pragma once

#include "abi/words.h"

namespace gdb_torch {

constexpr int kAsItWould = -1;  // In place of an exit status.
constexpr int kEndSignal = 61;  // It makes a held process end at once, as it was told to.
constexpr size_t kPage = 4096;
constexpr size_t kLargestCopy = 1 << 20;

enum class Reason : Word {
  kSignal = 1,
  kException,  // One that Python has printed, as it gives up.
  kDeviceFault,
  kHang,
  kTerminated,  // By a signal. This and the next need no debugger, but belong in a report.
  kExit,
};

struct Notice {
  Reason reason;
  Word signal;
  Word status;   // The exit status.
  Word pthread;  // The thread that has failed, or else the main one.
  Word address;  // That of a faulting access. The next four are registers at that moment.
  Word instruction, stack_pointer, trap, trap_code;
  Word abort_message;  // This and the rest are addresses, or 0.
  Word device_assert;  // What the CUDA driver has said about a kernel's failed assert.
  Word release;        // The debugger writes 1 there when the held thread is to go on.
};

enum class Wish : Word {
  kRead = 1,  // `second` pages from `first`. A byte after each says whether it could be read.
  kEndWith,   // `first` is the status, and `second` whether that is final.
  kMaps,      // A descriptor of /proc/self/maps comes back.
  kShare,     // A descriptor and a SharedMemory come back, for the GPU's memory at `first`.
  kCopy,      // A byte says whether the GPU's `second` bytes at `first` follow.
  kPark,
  kShareAll,  // A byte comes back once the agent has made the handles that a debugger needs.
};

struct Request {
  Wish wish;
  Word first, second;
};

using Flush = void (*)();

// See stand_by in standby/standby.cpp for the orders.
GDB_TORCH_EXPORT void gdb_torch_stand_by(const char* orders, Flush flush_python);
GDB_TORCH_EXPORT void gdb_torch_share_through(void (*share_all)());
GDB_TORCH_EXPORT bool gdb_torch_catch_device_faults();
GDB_TORCH_EXPORT bool gdb_torch_has_device_failed();
GDB_TORCH_EXPORT void gdb_torch_on_new_thread();
GDB_TORCH_EXPORT void gdb_torch_hold_for_exception();

// Python is about to free everything, which a hold that is under way still needs.
GDB_TORCH_EXPORT void gdb_torch_on_python_exit();

}  // namespace gdb_torch
