#include "device_wait.h"

#include <atomic>
#include <chrono>
#include <map>
#include <memory>
#include <mutex>
#include <optional>
#include <thread>

#include "cuda/calls.h"
#include "engine/block.h"
#include "errors.h"

namespace holopool {
namespace {

// A thread that is put to sleep inside cudaFree looks as if it had waited, so one trial is too few.
constexpr int kTrialsToPass = 3, kMostTrials = 10;

// Frees a block while a host function holds up a non-blocking stream, and returns whether the free
// waited for that function. Returns nothing if the function was over too soon to tell.
std::optional<bool> free_outlasts_work_on(void* stream) {
  using Flag = std::shared_ptr<std::atomic<bool>>;
  const Flag is_over = std::make_shared<std::atomic<bool>>(false);
  const auto hold_up = [](void* data) {
    const std::unique_ptr<Flag> flag(static_cast<Flag*>(data));
    std::this_thread::sleep_for(std::chrono::milliseconds(2));
    **flag = true;
  };
  void* scratch = nullptr;
  CUDA_CHECK(Malloc, &scratch, kAlignment);
  const int launched = cuda::api.LaunchHostFunc(stream, hold_up, new Flag(is_over));
  const bool was_over = *is_over;
  CUDA_CHECK(Free, scratch);
  cuda::check(launched, "cudaLaunchHostFunc");
  return was_over ? std::nullopt : std::optional(is_over->load());
}

bool test_that_free_waits() {
  struct OwnStream {
    OwnStream() { CUDA_CHECK(StreamCreateWithFlags, &handle, cuda::kStreamNonBlocking); }
    ~OwnStream() { cuda::succeeded(cuda::api.StreamDestroy(handle)); }
    void* handle = nullptr;
  } stream;
  int passed = 0;
  for (int trial = 0; trial < kMostTrials && passed < kTrialsToPass; ++trial) {
    const std::optional<bool> waited = free_outlasts_work_on(stream.handle);
    if (waited == false) return false;
    passed += waited.has_value();
  }
  return passed == kTrialsToPass;
}

}  // namespace

bool free_waits_for_device(int device) {
  static auto& mutex = *new std::mutex;
  static auto& answers = *new std::map<int, bool>;
  const cuda::Relaxed relaxed(device);
  if (const std::lock_guard guard(mutex); answers.count(device)) return answers[device];
  try {
    const bool waits = test_that_free_waits();
    const std::lock_guard guard(mutex);
    return answers[device] = waits;
  } catch (const Error&) {  // the device may be full. The next call tests it again
    return false;
  }
}

}  // namespace holopool
