// Gives the attendant the held process's GPU memory. gdb_torch/program/held.py reads it.
//
// A thread that is stuck in the driver may hold a lock that these calls need, and the heap may be
// corrupt. So a call that takes too long is abandoned, and then no other of its kind is made.
#pragma once

#include <setjmp.h>
#include <signal.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include <cstdint>

#include "device/sharing.h"

namespace gdb_torch {

// Runs work in this thread, which a timer's signal ends if it is stuck.
class Patience {
 public:
  template <typename Work>
  bool run(Work work) {
    constexpr int kSignal = 59, kSeconds = 3;
    static sigjmp_buf way_out;
    sigevent event{};
    event.sigev_notify = SIGEV_THREAD_ID;
    event.sigev_signo = kSignal;
    event._sigev_un._tid = syscall(SYS_gettid);
    int timer;
    if (has_run_out_ || syscall(SYS_timer_create, CLOCK_MONOTONIC, &event, &timer)) return false;
    struct sigaction action{}, before;
    action.sa_handler = [](int) { siglongjmp(way_out, 1); };
    sigaction(kSignal, &action, &before);
    sigset_t only, mask;
    sigemptyset(&only);
    sigaddset(&only, kSignal);
    pthread_sigmask(SIG_UNBLOCK, &only, &mask);
    volatile bool has_worked = false;
    if (sigsetjmp(way_out, 0)) {
      has_run_out_ = true;
    } else {
      const itimerspec limit{{}, {kSeconds, 0}};
      syscall(SYS_timer_settime, timer, 0, &limit, nullptr);
      has_worked = work();
    }
    syscall(SYS_timer_delete, timer);
    pthread_sigmask(SIG_SETMASK, &mask, nullptr);
    sigaction(kSignal, &before, nullptr);
    return has_worked;
  }

 private:
  bool has_run_out_ = false;
};

inline SharedMemory share_device_memory(uint64_t place) {
  static Patience patience;
  const auto address = reinterpret_cast<cuda::Address>(place);
  SharedMemory shared = kNotShared;
  const auto share = [&] {
    shared = share_allocation(address, is_mapped_memory(address));
    return shared.size != 0;
  };
  return patience.run([&] { return in_context_of(address, share); }) ? shared : kNotShared;
}

// The copy has a stream of its own, which waits for no kernel.
inline bool copy_device_memory(uint64_t place, uint64_t size, char* to) {
  static Patience patience;
  const auto address = reinterpret_cast<cuda::Address>(place);
  const auto copy = [&] {
    cuda::Stream stream = nullptr;
    if (!driver.cuStreamCreate(&stream, cuda::kNonBlocking)) return false;
    const bool is_copied =
        driver.cuMemcpyDtoHAsync(to, address, size, stream) && driver.cuStreamSynchronize(stream);
    driver.cuStreamDestroy(stream);
    return is_copied;
  };
  return patience.run([&] { return in_context_of(address, copy); });
}

}  // namespace gdb_torch
