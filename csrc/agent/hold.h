// Holds a process that has failed, while the attendant (gdb_torch/launcher/attendant.py) explains
// it. gdb_torch/ipc/holding.py describes their messages.
//
// A hold can begin in a signal handler, over a corrupt heap, so this takes no lock and no memory.
#pragma once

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
#include <cstring>

namespace gdb_torch {

using Word = uint64_t;

enum Reason : Word { kSignal = 1, kException, kDeviceFault, kHang, kTerminated, kExit };
enum Request : Word { kRead = 1, kEndWith };

constexpr int kAsItWould = -1;                    // In place of an exit status.
constexpr int kParkSignal = 60, kEndSignal = 61;  // Real-time signals, used only in a hold.
constexpr int kSpareSeconds =
    30;  // The attendant keeps the limit, and this is in case it is stuck.

struct Notice {
  Word reason, signal, address, status;
  Word tid, pthread;
  Word log, python_runtime, python_version, abort_message;  // Their addresses, or 0.
  Word release;
};

// A copy of standard output or error as it was at first. pytest, for one, points them elsewhere.
struct FirstStream {
  int copy = -1;
  struct stat file;

  void keep(int number) {
    constexpr int kOutOfTheWay = 200;
    copy = fstat(number, &file) ? -1 : fcntl(number, F_DUPFD_CLOEXEC, kOutOfTheWay);
  }

  // The program may have closed the copy, and opened something else with its number.
  void restore(int number) const {
    struct stat now;
    if (!fstat(copy, &now) && now.st_dev == file.st_dev && now.st_ino == file.st_ino) {
      dup2(copy, number);
    }
  }
};

struct Standby {
  FirstStream output, errors;
  char** attendant;    // Its command line.
  char** environment;  // For it, and for the hang watch.
  int hold_seconds;
  pid_t pid;            // It tells this process from a child of vfork, which shares its memory.
  pid_t reporting_pid;  // The process that keeps a rank's report, or 0.
  const void *log, *python_runtime, *python_version;
  void* const* abort_message;
  void* (*python_thread)();  // It gives the calling thread's state, if it has one.
};

inline Standby standby;
inline std::atomic<pid_t> holder{0};   // The thread that holds the process.
inline volatile Word is_released = 0;  // The debugger sets it.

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

// Reads the start of a small file as a string.
template <size_t kSize>
const char* read_text(const char* path, char (&text)[kSize]) {
  const int file = open(path, O_RDONLY | O_CLOEXEC);
  const ssize_t count = file < 0 ? 0 : read(file, text, kSize - 1);
  text[count > 0 ? count : 0] = '\0';
  if (file >= 0) close(file);
  return text;
}

inline bool is_traced() {
  char text[1024];
  const char* field = std::strstr(read_text("/proc/self/status", text), "TracerPid:\t");
  return field && field[std::strlen("TracerPid:\t")] != '0';
}

// Starts a helper with one end of a new socket as its standard input. Returns its id, or else -1.
inline pid_t start_helper(char** command, int& own_end) {
  int ends[2];
  if (socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, ends)) return -1;
  sigset_t all, before;
  sigfillset(&all);
  pthread_sigmask(SIG_SETMASK, &all, &before);  // The helper unblocks what it is ready for.
  const pid_t helper = vfork();
  if (helper == 0) {
    if (ends[1] == STDIN_FILENO) fcntl(STDIN_FILENO, F_SETFD, 0);
    dup2(ends[1], STDIN_FILENO);
    standby.output.restore(STDOUT_FILENO);
    standby.errors.restore(STDERR_FILENO);
    execve(command[0], command, standby.environment);
    _exit(127);
  }
  pthread_sigmask(SIG_SETMASK, &before, nullptr);
  close(ends[1]);
  own_end = ends[0];
  if (helper < 0) close(own_end);
  return helper;
}

// Only one failure is dealt with at a time. The first usually ends the process.
inline void wait_for_turn() {
  const pid_t tid = own_tid();
  for (pid_t nobody = 0; holder != tid && !holder.compare_exchange_strong(nobody, tid);
       nobody = 0) {
    nap();
  }
}

class Hold {
 public:
  int status = kAsItWould;  // How the attendant wants the process to end.

  // Call this once it is the thread's turn.
  void begin(Reason reason, int signal = 0, const void* address = nullptr, int exit_status = 0) {
    status = kAsItWould;
    is_released = 0;
    deadline_ = seconds_now() + standby.hold_seconds + kSpareSeconds;
    ignore_requests_to_end();
    attendant_ = start_helper(standby.attendant, socket_);
    if (attendant_ < 0) return say("gdb-torch: cannot start the process that explains a failure\n");
    prctl(PR_SET_PTRACER, attendant_, 0, 0, 0);  // For Yama. It covers the debugger below it too.
    const Notice notice{
        reason,
        static_cast<Word>(signal),
        reinterpret_cast<Word>(address),
        static_cast<Word>(exit_status & 255),
        static_cast<Word>(own_tid()),
        static_cast<Word>(pthread_self()),
        reinterpret_cast<Word>(standby.log),
        reinterpret_cast<Word>(standby.python_runtime),
        reinterpret_cast<Word>(standby.python_version),
        standby.abort_message ? reinterpret_cast<Word>(*standby.abort_message) : 0,
        reinterpret_cast<Word>(&is_released)};
    send(socket_, &notice, sizeof notice, MSG_NOSIGNAL);
  }

  // Returns true if the debugger has released this thread, and false once the attendant has ended.
  bool serve() {
    while (attendant_ > 0 && !is_released) {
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
    holder = 0;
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
    Word request[3];
    const ssize_t count = recv(socket_, request, sizeof request, MSG_WAITALL);
    if (count != sizeof request) return count < 0 && errno == EINTR;
    if (request[0] == kEndWith) {
      status = static_cast<int>(request[1]);
      deadline_ = seconds_now() + standby.hold_seconds + kSpareSeconds;
      return true;
    }
    // A request stays within a page, so either all of it is sent or, for a bad address, none.
    const auto* start = reinterpret_cast<const char*>(request[1]);
    const char is_readable = send(socket_, start, request[2], MSG_NOSIGNAL) > 0;
    static const char zeros[4096] = {};
    if (!is_readable) send(socket_, zeros, request[2], MSG_NOSIGNAL);
    send(socket_, &is_readable, 1, MSG_NOSIGNAL);
    return true;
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
inline void hold_and_go_on(Reason reason, int exit_status = 0) {
  wait_for_turn();
  hold.begin(reason, 0, nullptr, exit_status);
  hold.serve();
  hold.end();
}

inline void set_handler(int number, void (*handler)(int)) {
  struct sigaction action{};
  action.sa_handler = handler;
  sigfillset(&action.sa_mask);
  sigaction(number, &action, nullptr);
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
