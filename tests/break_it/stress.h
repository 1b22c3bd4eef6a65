// What the stress programs share.
#pragma once

#include <cstdio>
#include <random>

#include "engine/heap/live_block.h"
#include "errors.h"

extern "C" {
void simConfigure(uint64_t, int, size_t, int, int, int, int);
int simTouch(void* address, size_t size, int write, void* stream, int on_host);
uint64_t simStall(void* stream);
void simRelease(uint64_t gate);
const char* simTakeViolations();
size_t simLiveObjects();
size_t simDevicePeak();
size_t simBytes(int peak);
void simResetPeaks();
}

namespace stress {
using namespace holopool;

constexpr int kDevices = 2;
constexpr size_t kMB = 1 << 20;

inline void require(bool holds, const std::string& what) {
  if (holds) return;
  fprintf(stderr, "FAILED: %s\n", what.c_str());
  _Exit(1);
}

inline void validate(Heap& heap) {
  const Heap::Locked parts = heap.locked();
  for (Subheap* subheap : parts->subheaps) subheap->validate();
}

struct Dice {
  size_t below(size_t bound) { return engine() % bound; }
  bool one_in(size_t odds) { return !below(odds); }
  std::mt19937_64 engine;
};

struct Queue {
  static Queue create(Dice& dice) {
    Queue queue{nullptr, int(dice.below(kDevices)), dice.one_in(2)};
    cuda::OnDevice on_device(queue.device);
    CUDA_CHECK(StreamCreateWithFlags, &queue.handle, queue.blocking ? 0 : cuda::kStreamNonBlocking);
    return queue;
  }
  void* handle;
  int device;
  bool blocking;
};

}  // namespace stress
