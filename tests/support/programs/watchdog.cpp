// Ends a rank as NCCL's watchdog does: a thread throws, and nothing catches it.
#include <stdexcept>
#include <thread>

extern "C" void time_out() {
  std::thread([] {
    throw std::runtime_error("[Rank 0] Watchdog caught collective operation timeout: WorkNCCL()");
  }).join();
}
