#include "blocking.h"

#include <signal.h>

#include <atomic>
#include <thread>

#include "errors.h"

namespace holopool {

Host host;

void Turn::contend() {
  for (int attempt = 0; attempt < 200; ++attempt)
    if (lock.try_lock()) return;
  will_block();
  lock.lock();
}

namespace {

std::mutex watch_mutex;
int watchers = 0;
struct sigaction usual;
std::atomic<unsigned> interrupts{0};

void on_interrupt(int signal, siginfo_t* info, void* context) {
  ++interrupts;
  if (usual.sa_flags & SA_SIGINFO)
    usual.sa_sigaction(signal, info, context);
  else
    usual.sa_handler(signal);
}

}  // namespace

InterruptWatch::InterruptWatch() : seen_(interrupts) {
  std::lock_guard guard(watch_mutex);
  if (watchers++) return;
  struct sigaction action;
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN) return;
  if (action.sa_sigaction == on_interrupt) return;
  usual = action;
  action.sa_sigaction = on_interrupt;
  action.sa_flags |= SA_SIGINFO;
  sigaction(SIGINT, &action, nullptr);
}

InterruptWatch::~InterruptWatch() {
  std::lock_guard guard(watch_mutex);
  if (--watchers) return;
  struct sigaction action;
  sigaction(SIGINT, nullptr, &action);
  if (action.sa_sigaction == on_interrupt) sigaction(SIGINT, &usual, nullptr);
}

void InterruptWatch::check(Turn& turn) const {
  if (interrupts == seen_) return;
  // Holoscan stops the run from a new thread, which crashes if our error has ended the run first.
  turn.unlocked([] { std::this_thread::sleep_for(std::chrono::milliseconds(200)); });
  throw Error(Fault::interrupted, "interrupted while waiting for memory");
}

}  // namespace holopool
