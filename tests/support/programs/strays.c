// Loops that stray from their memory. Each returns after its fault, so that one run can have many.
#include <setjmp.h>
#include <signal.h>
#include <stdint.h>

static sigjmp_buf recovery;
static char spare_stack[1 << 16];

static void recover(int number) { siglongjmp(recovery, number); }

void survive_faults(void) {
  const stack_t stack = {.ss_sp = spare_stack, .ss_size = sizeof spare_stack};
  const struct sigaction action = {.sa_handler = recover, .sa_flags = SA_ONSTACK};
  sigaltstack(&stack, 0);
  sigaction(SIGSEGV, &action, 0);
  sigaction(SIGBUS, &action, 0);
}

void pick(volatile float* table, const int64_t* picks, int64_t count, int64_t width) {
  if (sigsetjmp(recovery, 1)) return;
  for (int64_t i = 0; i < count; ++i) (void)table[picks[i] * width + width - 1];
}

void fill(volatile float* out, int64_t count) {
  if (sigsetjmp(recovery, 1)) return;
  for (int64_t i = 0; i < count; ++i) out[i] = 1;
}

void read_row(volatile uint8_t* image, int64_t row, int64_t width) {
  if (sigsetjmp(recovery, 1)) return;
  (void)image[(int32_t)(row * width)];
}

__attribute__((noinline)) static int descend(volatile int depth) { return descend(depth + 1) + depth; }

void recurse(void) {
  if (!sigsetjmp(recovery, 1)) descend(0);
}
