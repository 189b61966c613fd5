// Makes Yama seem present to a Python, and keeps whom the process has allowed to trace it.
#define _GNU_SOURCE
#include <linux/prctl.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

long ptracer;

int prctl(int option, long second, long third, long fourth, long fifth) {
  if (option == PR_SET_PTRACER) ptracer = second;
  return syscall(SYS_prctl, option, second, third, fourth, fifth);
}

int stat64(const char* path, void* result) {
  return syscall(SYS_stat, strcmp(path, "/proc/sys/kernel/yama") ? path : "/proc", result);
}
