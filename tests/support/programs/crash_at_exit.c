// Preloaded into a program, it makes that program crash as it ends.
__attribute__((destructor)) void crash_at_exit(void) { *(volatile int*)8 = 1; }
