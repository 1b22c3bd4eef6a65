#include "signals.h"

#include <pthread.h>
#include <signal.h>
#include <sys/syscall.h>

#include "interpreter.h"

namespace holopool::python {
namespace {

bool on_main_thread() { return syscall(SYS_gettid) == getpid(); }

// Python runs handlers on the main thread alone, and only when it is asked to.
class HandlerRunner : public SignalWatch {
  void check(HeapLock& lock) override {
    if (read_clock() < next_ || !may_call_python()) return;
    lock.unlocked([] {
      const WithGil gil;
      if (or_park(PyErr_CheckSignals)) throw nb::python_error();
    });
    next_ = read_clock() + kEvery;
  }
  static constexpr int64_t kEvery = 20 * kMillisecond;  // getting the GIL can take 5 ms
  int64_t next_ = read_clock() + kEvery;
};

// On other threads no Python handler can run, and the main thread may be blocked inside `run()`. So
// this class listens in on Ctrl-C, passes the signal on untouched, and ends the wait only if Python
// would raise KeyboardInterrupt.
class InterruptListener : public SignalWatch {
 public:
  InterruptListener() {
    [[maybe_unused]] static const int once =
        pthread_atfork([] { mutex_.lock(); }, [] { mutex_.unlock(); }, [] { mutex_.unlock(); });
    std::lock_guard guard(mutex_);
    struct sigaction action;
    sigaction(SIGINT, nullptr, &action);
    if (listeners_++ || action.sa_handler == SIG_DFL || action.sa_handler == SIG_IGN ||
        action.sa_sigaction == on_signal)
      return;
    usual_ = action;
    action.sa_sigaction = on_signal;
    action.sa_flags |= SA_SIGINFO;
    sigaction(SIGINT, &action, nullptr);
  }

  ~InterruptListener() override {
    std::lock_guard guard(mutex_);
    struct sigaction action;
    sigaction(SIGINT, nullptr, &action);
    if (!--listeners_ && action.sa_sigaction == on_signal) sigaction(SIGINT, &usual_, nullptr);
  }

  void check(HeapLock& lock) override {
    const unsigned count = count_;
    if (std::exchange(seen_, count) == count || !may_call_python()) return;
    lock.unlocked([] {
      if (!has_pythons_own_handler()) return;
      // Holoscan stops the run from a new thread, which crashes if our error has ended it first.
      std::this_thread::sleep_for(std::chrono::milliseconds(200));
      throw Error(Fault::interrupted, "interrupted while waiting for memory");
    });
  }

 private:
  static bool has_pythons_own_handler() {
    const WithGil gil;
    const nb::module_ signal = nb::module_::import_("_signal");  // in C, so no handler runs here
    return signal.attr("getsignal")(SIGINT).is(signal.attr("default_int_handler"));
  }

  static void on_signal(int signal, siginfo_t* info, void* context) {
    ++count_;
    if (usual_.sa_flags & SA_SIGINFO)
      usual_.sa_sigaction(signal, info, context);
    else
      usual_.sa_handler(signal);
  }

  static inline std::mutex mutex_;
  static inline int listeners_ = 0;
  static inline struct sigaction usual_;
  static inline std::atomic<unsigned> count_{0};
  unsigned seen_ = count_;
};

}  // namespace

std::unique_ptr<SignalWatch> watch_signals() {
  if (on_main_thread() && !in_library_hook) return std::make_unique<HandlerRunner>();
  return std::make_unique<InterruptListener>();
}

void raise_later(const nb::python_error& error) {
  const auto raise = [](void* exception) {
    set_error(nb::steal(static_cast<PyObject*>(exception)));
    return -1;
  };
  Py_AddPendingCall(raise, error.value().inc_ref().ptr());
}

void pass_on(nb::python_error& error, const char* role) {
  const bool ends_the_program = on_main_thread() && !error.matches(PyExc_Exception);
  if (ends_the_program)
    raise_later(error);
  else
    error.discard_as_unraisable(role);
}

}  // namespace holopool::python
