// Holds a process that has failed, while the attendant (gdb_torch/launcher/attendant.py) explains
// it. abi/standby.h has their messages.
//
// A hold can begin in a signal handler, over a corrupt heap, so this takes no lock and no memory.
// Only the requests for a GPU's memory do, and they give up if they are stuck.
#pragma once

#include <dirent.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/stat.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <cstdint>
#include <cstdlib>
#include <cstring>
#include <initializer_list>

#include "core/tracer.h"
#include "standby/device_memory.h"
#include "standby/left_breakpoints.h"
#include "standby/state.h"

namespace gdb_torch {

constexpr int kParkSignal = 60;    // A real-time signal, used only in a hold.
constexpr int kSpareSeconds = 30;  // The attendant keeps the limit. This is in case it is stuck.

inline pid_t own_tid() { return syscall(SYS_gettid); }

inline void nap() {
  const timespec millisecond{0, 1000000};
  nanosleep(&millisecond, nullptr);
}

inline time_t seconds_now() {
  timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  return now.tv_sec;
}

inline void say(const char* text) { (void)!write(STDERR_FILENO, text, std::strlen(text)); }

// Starts a helper with one end of a new socket as its standard input. Returns its id, or else -1.
inline pid_t start_helper(char** command, int& own_end) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return -1;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // The helper unblocks what it is ready for.
  // fork would run the handlers of a program that has failed, and posix_spawn is no more safe in a
  // signal handler. The child makes only system calls.
  // NOLINTBEGIN(*vfork,*Vfork,bugprone-unsafe-functions)
  const pid_t helper = vfork();
  if (helper == 0) {
    if (ends[1] == STDIN_FILENO) fcntl(STDIN_FILENO, F_SETFD, 0);
    dup2(ends[1], STDIN_FILENO);
    standby.output.restore(STDOUT_FILENO);
    standby.errors.restore(STDERR_FILENO);
    execve(command[0], command, standby.environment);
    _exit(127);
  }
  // NOLINTEND(*vfork,*Vfork,bugprone-unsafe-functions)
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  close(ends[1]);
  own_end = ends[0];
  if (helper < 0) close(own_end);
  return helper;
}

// Only one failure is dealt with at a time. The first usually ends the process.
inline void wait_for_turn() {
  const pid_t tid = own_tid();
  for (pid_t nobody = 0;
       standby.holder != tid && !standby.holder.compare_exchange_strong(nobody, tid); nobody = 0) {
    nap();
  }
}

inline void set_handler(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  sigfillset(&action.sa_mask);
  sigaction(number, &action, nullptr);
}

// cuda-gdb sends these to the process as it attaches, and waits for them to arrive.
inline void let_debuggers_signals_in(sigset_t& blocked) {
  for (int number : {SIGTRAP, SIGURG, SIGINT}) sigdelset(&blocked, number);
}

// It is true of the main thread, of Python's threads, and of those that call operators.
inline bool is_programs_own_thread() {
  stack_t stack;
  const bool has_signal_stack = !sigaltstack(nullptr, &stack) && !(stack.ss_flags & SS_DISABLE);
  return has_signal_stack || (standby.python_thread && standby.python_thread());
}

// It spares the CUDA driver's threads.
inline void signal_other_threads(int signal) {
  const int tasks = open("/proc/self/task", O_RDONLY | O_CLOEXEC);
  alignas(dirent64) char entries[2048];
  for (long size; (size = syscall(SYS_getdents64, tasks, entries, sizeof entries)) > 0;) {
    for (long at = 0; at < size; at += reinterpret_cast<dirent64*>(entries + at)->d_reclen) {
      const char* number = reinterpret_cast<dirent64*>(entries + at)->d_name;
      char path[64] = "/proc/self/task/", name[32];
      // NOLINTNEXTLINE(*.insecureAPI.strcpy): a thread's number has at most ten digits.
      std::strcat(std::strcat(path, number), "/comm");
      const pid_t tid = std::atoi(number);
      if (tid && tid != own_tid() && std::strncmp(read_text(path, name), "cuda", 4)) {
        syscall(SYS_tgkill, standby.pid, tid, signal);
      }
    }
  }
  close(tasks);
}

// gdb_torch/debugger/diagnosis/stacks.py knows it by name, and leaves it out of a thread's stack.
inline void stay_parked(int) {
  if (!is_programs_own_thread()) return;
  sigset_t blocked;
  sigfillset(&blocked);
  let_debuggers_signals_in(blocked);
  while (true) sigsuspend(&blocked);
}

// Without this, the program would compute and print while the debugger starts. A library's threads
// must go on: cuda-gdb talks to the driver's, and makes a fork at which OpenBLAS joins its own.
inline void park_other_threads() {
  set_handler(kParkSignal, stay_parked);
  signal_other_threads(kParkSignal);
}

class Hold {
 public:
  int status = kAsItWould;       // How the attendant wants the process to end.
  bool is_status_final = false;  // Otherwise it counts only once a debugger has seen the signal.

  // Call this once it is the thread's turn. The notice needs its reason, and what goes with that.
  void begin(Notice notice) {
    status = kAsItWould;
    is_status_final = false;
    standby.is_released = 0;
    deadline_ = seconds_now() + standby.hold_seconds + kSpareSeconds;
    ignore_requests_to_end();
    attendant_ = start_helper(standby.attendant, socket_);
    if (attendant_ < 0) return say("gdb-torch: cannot start the process that explains a failure\n");
    prctl(PR_SET_PTRACER, attendant_, 0, 0, 0);  // For Yama. It covers the debugger below it too.
    const bool is_programs_thread =
        notice.reason == Reason::kSignal || notice.reason == Reason::kException;
    notice.pthread = is_programs_thread ? pthread_self() : standby.main_thread;
    if (void* const* said = standby.abort_message) notice.abort_message = Word(*said);
    notice.device_assert = reinterpret_cast<Word>(standby.device_assert);
    notice.release = reinterpret_cast<Word>(&standby.is_released);
    if (notice.reason != Reason::kTerminated && notice.reason != Reason::kExit)
      survive_left_breakpoints();
    send(socket_, &notice, sizeof notice, MSG_NOSIGNAL);
  }

  // Returns true if the debugger has released this thread, and false once the attendant has ended.
  bool serve() {
    while (attendant_ > 0 && !standby.is_released) {
      pollfd waiting{socket_, POLLIN, 0};
      if (poll(&waiting, 1, 1) > 0) {
        if (!answer()) dismiss_attendant();
      } else if (seconds_now() > deadline_ && !is_traced()) {
        say("gdb-torch: the failure was not explained in time\n");
        status = kAsItWould;
        dismiss_attendant();
      }
    }
    return attendant_ > 0;
  }

  // The process goes on as it would have.
  void end() {
    for (int at = 0; at < kIgnoredCount; ++at) sigaction(kIgnored[at], &before_[at], nullptr);
    standby.holder = 0;
  }

 private:
  static constexpr int kIgnoredCount = 2;
  static constexpr int kIgnored[kIgnoredCount] = {SIGTERM, SIGINT};

  // torchrun sends SIGTERM as soon as any other rank has ended. The attendant decides what it
  // means.
  void ignore_requests_to_end() {
    struct sigaction ignore{};
    ignore.sa_handler = SIG_IGN;
    for (int at = 0; at < kIgnoredCount; ++at) sigaction(kIgnored[at], &ignore, &before_[at]);
  }

  // The attendant reads memory this way, which works where the system forbids a debugger.
  bool answer() {
    Request request;
    const ssize_t count = recv(socket_, &request, sizeof request, MSG_WAITALL);
    if (count != sizeof request) return count < 0 && errno == EINTR;
    const auto [wish, first, second] = request;
    if (wish == Wish::kEndWith) {
      status = static_cast<int>(first);
      is_status_final = second;
      deadline_ = seconds_now() + standby.hold_seconds + kSpareSeconds;
    }
    if (wish == Wish::kRead) send_pages(reinterpret_cast<const char*>(first), second);
    if (wish == Wish::kMaps) send_descriptor(open("/proc/self/maps", O_RDONLY | O_CLOEXEC));
    if (wish == Wish::kShare) send_shared_memory(first);
    if (wish == Wish::kCopy) send_device_memory(first, second);
    if (wish == Wish::kShareAll) share_all();
    if (wish == Wish::kPark) park_other_threads();
    return true;
  }

  // Returns false, having sent nothing, if the first page cannot be read.
  bool send_all(const void* start, size_t size) {
    for (size_t done = 0; done < size;) {
      const ssize_t count =
          send(socket_, static_cast<const char*>(start) + done, size - done, MSG_NOSIGNAL);
      if (count < 0 && errno != EINTR) return false;
      if (count > 0) done += count;
    }
    return true;
  }

  // Each is followed by a byte that says whether it could be read.
  void send_pages(const char* start, Word count) {
    static const char zeros[kPage] = {};
    for (Word at = 0; at < count; ++at) {
      const char is_readable = send_all(start + at * kPage, kPage);
      if (!is_readable) send_all(zeros, kPage);
      send_all(&is_readable, 1);
    }
  }

  // Sends one byte, with the descriptor unless that is negative, and closes it here.
  void send_descriptor(int descriptor) {
    char byte = 0;
    alignas(cmsghdr) char attached[CMSG_SPACE(sizeof descriptor)] = {};
    iovec content{&byte, 1};
    msghdr message{nullptr, 0, &content, 1};
    if (descriptor >= 0) {
      message.msg_control = attached;
      message.msg_controllen = sizeof attached;
      *CMSG_FIRSTHDR(&message) = {CMSG_LEN(sizeof descriptor), SOL_SOCKET, SCM_RIGHTS};
      std::memcpy(CMSG_DATA(CMSG_FIRSTHDR(&message)), &descriptor, sizeof descriptor);
    }
    sendmsg(socket_, &message, MSG_NOSIGNAL);
    if (descriptor >= 0) close(descriptor);
  }

  // The driver uses the heap, so it is left alone if glibc has complained.
  static bool may_call_driver() { return !(standby.abort_message && *standby.abort_message); }

  void send_shared_memory(Word address) {
    const SharedMemory shared = may_call_driver() ? share_device_memory(address) : kNotShared;
    send_descriptor(static_cast<int>(shared.descriptor));
    send_all(&shared, sizeof shared);
  }

  void share_all() {
    static Patience patience;
    const auto share = [] {
      standby.share_all();
      return true;
    };
    const char is_shared = standby.share_all && may_call_driver() && patience.run(share);
    send_all(&is_shared, 1);
  }

  void send_device_memory(Word address, Word size) {
    static char copy[kLargestCopy];
    const char is_copied =
        size <= sizeof copy && may_call_driver() && copy_device_memory(address, size, copy);
    send_all(&is_copied, 1);
    if (is_copied) send_all(copy, size);
  }

  void dismiss_attendant() {
    close(socket_);
    if (waitpid(attendant_, nullptr, WNOHANG) == 0) {
      kill(attendant_, SIGKILL);
      waitpid(attendant_, nullptr, 0);
    }
    attendant_ = -1;
  }

  pid_t attendant_ = -1;
  int socket_ = -1;
  time_t deadline_ = 0;
  struct sigaction before_[kIgnoredCount] = {};
};

inline Hold hold;

// Has the attendant deal with something that the process goes on from.
inline void hold_and_go_on(Reason reason, int exit_status = 0, int signal = 0) {
  wait_for_turn();
  if (reason == Reason::kException && standby.has_device_failed) {
    standby.holder = 0;
    return;
  }
  hold.begin({reason, static_cast<Word>(signal), static_cast<Word>(exit_status & 255)});
  hold.serve();
  hold.end();
}

// cuda-gdb sends this signal and dies, because to detach it would have to kill the process.
inline void obey_signal_to_end(int fatal_signal) {
  static int cause;
  cause = fatal_signal;
  set_handler(kEndSignal, [](int) {
    if (!cause || hold.status != kAsItWould) _exit(1);
    set_handler(cause, SIG_DFL);
    raise(cause);
  });
}

}  // namespace gdb_torch
