// All that standby keeps. It is plain static memory, because a hold can begin over a corrupt heap.
#pragma once

#include <fcntl.h>
#include <pthread.h>
#include <signal.h>
#include <sys/stat.h>
#include <unistd.h>

#include <atomic>

#include "abi/standby.h"
#include "hooks/imports.h"

namespace gdb_torch {

// A copy of standard output or error as it was at first. pytest, for one, points them elsewhere.
struct FirstStream {
  int copy;
  struct stat file;

  void keep(int number) {
    constexpr int kOutOfTheWay = 200;
    copy = fstat(number, &file) ? -1 : fcntl(number, F_DUPFD_CLOEXEC, kOutOfTheWay);
  }

  // The program may have closed the copy, and opened something else with its number.
  void restore(int number) const {
    struct stat now{};
    if (!fstat(copy, &now) && now.st_dev == file.st_dev && now.st_ino == file.st_ino) {
      dup2(copy, number);
    }
  }
};

struct Standby {
  // These are set as it starts.
  FirstStream output, errors;
  char** attendant;    // Its command line.
  char** environment;  // For it, and for the hang watch.
  int hold_seconds;
  pid_t pid;            // It tells this process from a child of vfork, which shares its memory.
  pid_t reporting_pid;  // The process that keeps a rank's report, or 0.
  pthread_t main_thread;
  pthread_key_t signal_stack;  // Its destructor frees a thread's stack for signals.
  void* const* abort_message;
  void* (*python_thread)();  // It gives the calling thread's state, if it has one.
  Flush flush_python;
  void (*share_all)();  // The agent's, if it is loaded.

  NewLibraries unhooked_libraries;
  struct sigaction programs_actions[NSIG];  // For the fatal signals.

  std::atomic<pid_t> holder;  // The thread that holds the process.
  pid_t failed_thread;
  volatile Word is_released;  // The debugger sets it.

  char device_assert[4096];  // The CUDA driver's first line on a kernel's failed assert.
  // Whether a kernel's fault has been explained. What follows from it is no failure of its own.
  std::atomic<bool> has_device_failed;
  volatile int drivers_error;  // What the driver's calls give from then on.

  void after_fork_in_child() {
    pid = getpid();
    main_thread = pthread_self();
    holder = failed_thread = 0;
    has_device_failed = false;
  }
};

inline Standby standby;

}  // namespace gdb_torch
