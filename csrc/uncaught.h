// With no debugger: prints an exception that nothing caught, in any thread, with its message and
// the file and line of each frame, before the process aborts.
//
// The helper includes it, so DEBUG=1 builds have it. It also works alone: include it in one file.
// Lines come from addr2line; without that, each frame is a library and an offset.
#pragma once

#include <c10/util/Exception.h>
#include <cxxabi.h>
#include <dlfcn.h>
#include <execinfo.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <exception>
#include <fstream>
#include <mutex>
#include <string>

extern "C" __attribute__((weak, visibility("default"))) void gdb_torch_on_terminate();

namespace gdb_torch {
namespace uncaught {

inline std::terminate_handler& previous() {
  static std::terminate_handler handler = nullptr;
  return handler;
}

inline std::string demangled(const char* name) {
  char* plain = abi::__cxa_demangle(name, nullptr, nullptr, nullptr);
  const std::string result = plain ? plain : name;
  std::free(plain);
  return result;
}

inline std::string message() {
  try {
    throw;
  } catch (const c10::Error& error) {
    return error.what_without_backtrace();
  } catch (const std::exception& error) {
    return error.what();
  } catch (...) {
    return "it has no message";
  }
}

// The function, and FILE:LINE. Both are empty where they are not known.
inline std::pair<std::string, std::string> look_up(const std::string& library, size_t offset) {
  std::string quoted;
  for (char c : library) quoted += c == '\'' ? "'\\''" : std::string(1, c);
  char number[24], function[4096] = "", place[4096] = "";
  std::snprintf(number, sizeof number, "%zx", offset);
  const std::string command = "addr2line -Cfe '" + quoted + "' " + number + " 2>/dev/null";
  if (FILE* answer = popen(command.c_str(), "r")) {
    if (std::fscanf(answer, "%4095[^\n]\n%4095[^\n]", function, place) != 2) place[0] = 0;
    pclose(answer);
  }
  const std::string line = place;
  const bool has_line = !line.empty() && line[0] != '?' && line.find(":?") == std::string::npos;
  return {function[0] == '?' ? "" : function, has_line ? line.substr(0, line.find(" (")) : ""};
}

inline void print_frame(void* return_address) {
  Dl_info info;
  link_map* map = nullptr;
  char* address = static_cast<char*>(return_address) - 1;
  if (!dladdr1(address, &info, reinterpret_cast<void**>(&map), RTLD_DL_LINKMAP)) return;
  const std::string library =
      map->l_name[0] ? map->l_name : "/proc/" + std::to_string(getpid()) + "/exe";
  const char* name = basename(info.dli_fname);
  for (const char* runtime : {"libc.so", "libstdc++", "libgcc_s", "libpthread", "libc10."}) {
    if (!std::strncmp(name, runtime, std::strlen(runtime))) return;
  }
  const size_t offset = reinterpret_cast<size_t>(address) - map->l_addr;
  // These have no lines, and are slow to search.
  const bool is_large = !std::strncmp(name, "libtorch", 8) || std::strstr(name, "python3");
  auto found = is_large ? std::pair<std::string, std::string>() : look_up(library, offset);
  if (found.first.empty() && info.dli_sname) found.first = demangled(info.dli_sname);
  for (const char* plumbing : {"/include/c++/", "/include/ATen/", "/include/pybind11/", "uncaught.h"}) {
    if (found.second.find(plumbing) != std::string::npos) return;
  }
  const std::string function = found.first.substr(0, found.first.find('(', 1));
  if (!found.second.empty()) {
    std::fprintf(stderr, "  in %.200s at %s\n", function.c_str(), found.second.c_str());
  } else if (!is_large || !function.empty()) {
    std::fprintf(stderr, "  in %.200s (%s+%#zx)\n", function.c_str(), name, offset);
  }
}

inline bool is_debugged() {
  std::ifstream status("/proc/self/status");
  for (std::string word; status >> word;) {
    if (word == "TracerPid:") return status >> word && word != "0";
  }
  return false;
}

// Only the first library that has this header installs its handler.
struct Installer {
  Installer() {
    Dl_info info;
    const bool is_ours = dladdr(reinterpret_cast<void*>(std::get_terminate()), &info) &&
                         info.dli_sname && !std::strcmp(info.dli_sname, "gdb_torch_on_terminate");
    if (!is_ours) previous() = std::set_terminate(gdb_torch_on_terminate);
  }
  ~Installer() {
    if (previous() && std::get_terminate() == gdb_torch_on_terminate) std::set_terminate(previous());
  }
};
static const Installer installer;

}  // namespace uncaught
}  // namespace gdb_torch

extern "C" void gdb_torch_on_terminate() {
  using namespace gdb_torch::uncaught;
  const std::type_info* type = abi::__cxa_current_exception_type();
  if (type) {
    static std::recursive_mutex one_at_a_time;
    one_at_a_time.lock();
    std::fprintf(stderr, "error: %s: %s\n  nothing caught it in thread %ld\n",
                 demangled(type->name()).c_str(), message().c_str(), syscall(SYS_gettid));
    void* frames[48];
    const int count = is_debugged() ? 0 : backtrace(frames, 48);  // A debugger shows them better.
    for (int i = 1; i < count; ++i) print_frame(frames[i]);
  }
  Dl_info info;
  const bool is_default = dladdr(reinterpret_cast<void*>(previous()), &info) &&
                          std::strstr(info.dli_fname, "libstdc++");
  if (previous() && !(type && is_default)) previous()();
  std::abort();
}
