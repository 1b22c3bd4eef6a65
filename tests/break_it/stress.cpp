// Random operations over threads, streams, devices and sizes. Each is legal use of the engine, so
// any report from the simulator's ordering checker is the engine's fault.
// Usage: stress SEED OPERATIONS. The seed fixes each thread's choices, not how threads interleave.
#include "stress.h"

#include <cinttypes>
#include <cstring>

namespace stress {

constexpr int kThreads = 4;
constexpr size_t kRound = 20'000, kMostHeld = 12;

struct Subject {
  std::shared_ptr<Heap> heap;
  HeapConfig config;
};

struct Held {
  const Subject* subject;
  Allocation allocation;
  size_t size;
  Lease lease;
  uint64_t stamp;
  bool exported = false, read_undeclared = false;
};

// What the threads of one round share.
struct World {
  std::vector<Subject> subjects;
  Queue stalling;
  std::mutex mutex;
  std::vector<Held> passed_on;
  std::atomic<size_t> refusals{0};
};

Subject make_subject(Dice& dice, std::optional<int> device, std::shared_ptr<SharedCap> budget) {
  HeapConfig config;
  config.shared = budget;
  config.cuda = device.has_value();
  config.device = device.value_or(0);
  config.unknown_readers = UnknownReaders(dice.one_in(2) ? 0 : dice.below(5));
  const double release_delay = dice.one_in(3) ? 0.004 : 10;
  config.wait_when_exhausted = dice.one_in(4);
  config.wait_timeout = 0.0002;
  const auto add = [&](Kind kind, SourceType source) {
    SubheapConfig& subheap = config.subheaps.emplace_back();
    subheap.kind = kind;
    subheap.source.type = source;
    subheap.limit = (size_t{2} << dice.below(6)) * kMB;
    subheap.initial = dice.below(3) * kMB;
    subheap.release_threshold = dice.below(2) * kMB;
    subheap.release_delay = release_delay;
    if (budget) subheap.initial = 0;
    if ((subheap.fixed = !budget && dice.one_in(8))) subheap.initial = subheap.limit = 4 * kMB;
    if (subheap.fixed && dice.one_in(2)) subheap.block_size = kMB / 4;
  };
  if (device) {
    add(Kind::device,
        budget || dice.one_in(3) ? SourceType::device_malloc : SourceType::device_pool);
    add(Kind::pinned, SourceType::pinned);
    add(Kind::managed, SourceType::managed);
  } else {
    add(Kind::system, SourceType::system);
  }
  SubheapConfig& first = config.subheaps.front();
  if (dice.one_in(3)) config.limit = 13 * kMB;
  if (device && !first.fixed) first.alignment = kTextureAlignment;
  return {Heap::create(config), config};
}

class Worker {
 public:
  Worker(World& world, uint64_t seed, uint32_t number)
      : world_(world), dice_{std::mt19937_64(seed)}, number_(number) {}

  void run(size_t operations) {
    running_operator = number_;
    for (int count = 0; count < 3; ++count) queues_.push_back(Queue::create(dice_));
    reservation_ = first_heap().add_reservation({Kind::device, 65536, number_, Claimant::named});
    while (operations--) step();
    while (!held_.empty()) release(take_one());
    for (const Queue& queue : queues_) destroy(queue);
  }

  void release(const Held& held) {
    Heap& heap = *held.subject->heap;
    if (held.allocation.kind == Kind::system)
      require(!memcmp(pointer(held), &held.stamp, sizeof held.stamp), "a block was overwritten");
    if (held.lease == Lease::buffer) {
      heap.drop_owner(held.allocation);
      if (held.exported) heap.drop_export(*held.allocation.block);
    } else if (held.read_undeclared || queues_.empty() || dice_.one_in(4)) {
      heap.free(held.allocation.address, {}, held.lease);
    } else {
      const Queue queue = any_queue(heap);
      LiveBlock(heap, held.allocation.address).make_follow(queue.handle, {});
      heap.free(held.allocation.address, {true, queue.handle}, held.lease);
    }
  }

 private:
  static void* pointer(const Held& held) {
    return reinterpret_cast<void*>(held.allocation.address);
  }
  Heap& first_heap() { return *world_.subjects.front().heap; }

  void step() {
    const size_t roll = dice_.below(1000);
    try {
      if (roll < 5) return upkeep();
      if (roll < 8) return replace_a_queue();
      if (roll < 12) {
        first_heap().fill_reservation(reservation_);
        return first_heap().locked()->reservations.arm(number_);
      }
      if (roll < 40) return make_temporaries();
      if (held_.empty() || (roll < 400 && held_.size() < kMostHeld)) return allocate();
    } catch (const Exhausted&) {
      ++world_.refusals;
      return;
    }
    if (roll < 550) return read(held_[dice_.below(held_.size())]);
    if (roll < 600) return swap_with_another_thread();
    release(take_one());
  }

  Held take_one() {
    std::swap(held_[dice_.below(held_.size())], held_.back());
    return take_last();
  }

  Held take_last() {
    const Held held = held_.back();
    held_.pop_back();
    return held;
  }

  Queue any_queue(const Heap& heap) {
    switch (dice_.below(16)) {
      case 0: return {cuda::kLegacyStream, heap.device(), true};
      case 1: return {cuda::kPerThreadStream, heap.device(), true};
      case 2: return world_.stalling;
      default: return queues_[dice_.below(queues_.size())];
    }
  }

  size_t any_size() {
    if (dice_.one_in(8)) return 8 + dice_.below(size_t{8} << dice_.below(18));
    return size_t{1000} << 3 * dice_.below(4);
  }

  void touch(const Held& held, bool write, const Queue* queue) {
    cuda::OnDevice on_device(queue ? queue->device : 0);
    require(!simTouch(pointer(held), held.size, write, queue ? queue->handle : nullptr, !queue),
            "a live block is not CUDA's memory");
  }

  void allocate() {
    const Subject& subject = world_.subjects[dice_.below(world_.subjects.size())];
    Heap& heap = *subject.heap;
    const Queue queue = any_queue(heap);
    Request request;
    if (heap.uses_cuda() && dice_.one_in(3))
      request.kind = dice_.one_in(2) ? Kind::pinned : Kind::managed;
    request.size = any_size();
    request.lease = Lease(dice_.below(3));
    request.direct = dice_.one_in(200);
    if (!dice_.one_in(5)) request.stream = {true, queue.handle};

    const Held held{&subject, heap.allocate(request), request.size, request.lease, dice_.engine()};
    held_.push_back(held);
    require(held.allocation.address % kAlignment == 0, "an address is not aligned");
    if (held.allocation.kind == Kind::system) {
      memcpy(pointer(held), &held.stamp, sizeof held.stamp);
      return;
    }
    if (held.allocation.kind != Kind::device) touch(held, true, nullptr);
    if (!request.stream.given)
      LiveBlock(heap, held.allocation.address).name_stream({true, queue.handle});
    touch(held, true, &queue);
  }

  // These are in system memory, where the heap takes its short cut for temporaries.
  void make_temporaries() {
    const Subject& subject = world_.subjects.back();
    for (size_t left = dice_.below(12); left--;) {
      const Request request{Kind::system, size_t{1000} << dice_.below(2), {}};
      const Allocation allocation = subject.heap->allocate(request);
      held_.push_back({&subject, allocation, request.size, request.lease, dice_.engine()});
      memcpy(pointer(held_.back()), &held_.back().stamp, sizeof(uint64_t));
      release(dice_.one_in(4) ? take_one() : take_last());
    }
  }

  void read(Held& held) {
    Heap& heap = *held.subject->heap;
    if (!heap.uses_cuda()) return;
    const Queue queue = any_queue(heap);
    const uintptr_t inside = held.allocation.address + dice_.below(held.size);
    require(bool(LiveBlock(heap, inside)), "a live block was not found");
    LiveBlock(heap, inside).make_follow(queue.handle, {});

    const UnknownReaders policy = held.subject->config.unknown_readers;
    const bool fences = policy == UnknownReaders::fence || policy == UnknownReaders::pipeline;
    const bool covered = fences ? queue.blocking : policy != UnknownReaders::trust;
    if (covered && queue.device == heap.device() && dice_.one_in(2)) {
      held.read_undeclared = true;
      if (held.lease == Lease::buffer && !std::exchange(held.exported, true))
        heap.add_export(held.allocation, true);
    } else {
      LiveBlock(heap, inside).name_stream({true, queue.handle});
    }
    touch(held, false, &queue);
  }

  void swap_with_another_thread() {
    std::lock_guard guard(world_.mutex);
    if (world_.passed_on.size() < kThreads) return world_.passed_on.push_back(take_one());
    std::swap(held_.back(), world_.passed_on[dice_.below(kThreads)]);
  }

  void destroy(const Queue& queue) {
    for (const Subject& subject : world_.subjects) forget_stream(*subject.heap, queue.handle);
    CUDA_CHECK(StreamDestroy, queue.handle);
  }

  void replace_a_queue() {
    Queue& queue = queues_[dice_.below(queues_.size())];
    destroy(queue);
    queue = Queue::create(dice_);
  }

  void upkeep() {
    Heap& heap = *world_.subjects[dice_.below(world_.subjects.size())].heap;
    switch (dice_.below(8)) {
      case 0: heap.trim(dice_.one_in(2)); break;
      case 1: {
        const Heap::Locked parts = heap.locked();
        parts->subheaps.is_available(parts->subheaps.for_kind({}), any_size(), false);
        break;
      }
      case 2: heap.locked()->subheaps.snapshot(true); break;
      default: validate(heap);
    }
  }

  World& world_;
  Dice dice_;
  const uint32_t number_;
  size_t reservation_ = 0;
  std::vector<Queue> queues_;
  std::vector<Held> held_;
};

struct Tally {
  size_t allocations = 0, waits = 0, refusals = 0;
};

void settle(const Subject& subject, Tally& tally) {
  validate(*subject.heap);
  subject.heap->close();
  const Snapshot snapshot = subject.heap->locked()->subheaps.snapshot(true);
  require(!snapshot.totals.in_use.now && !snapshot.totals.reserved.now, "memory was left over");
  require(snapshot.totals.reserved.peak <= subject.config.limit, "the overall cap was passed");
  for (const SubheapSnapshot& subheap : snapshot.subheaps) {
    require(subheap.allocations == subheap.frees, "allocations and frees differ");
    require(subheap.reserved.peak <= subheap.limit, "a cap was passed");
    tally.allocations += subheap.allocations;
    tally.waits += subheap.waits;
  }
}

// The most that the simulated device may have held for this heap, by its own caps.
size_t most_on_the_device(const HeapConfig& config) {
  const SubheapConfig& subheap = config.subheaps.front();
  if (remaps(subheap.source.type)) return subheap.limit + 32 * kMB;
  return std::min(subheap.limit, config.limit);
}

// Each round has new heaps, with new settings.
void run_round(Dice& dice, Tally& tally) {
  simConfigure(dice.engine(), kDevices, size_t{64} << 30, true, true, false, true);
  simResetPeaks();
  World world;
  std::shared_ptr<SharedCap> budget;
  if (dice.one_in(3))
    budget = std::make_shared<SharedCap>((size_t{4} << dice.below(4)) * kMB, true);
  for (const auto device : {std::optional(0), std::optional(1), std::optional<int>()})
    world.subjects.push_back(make_subject(dice, device, budget));
  world.stalling = Queue::create(dice);

  std::atomic<int> running{kThreads};
  std::vector<std::thread> threads;
  for (uint32_t number = 1; number <= kThreads; ++number)
    threads.emplace_back([&, number, seed = dice.engine()] {
      Worker(world, seed, number).run(kRound / kThreads);
      --running;
    });
  while (running) {
    const uint64_t gate = simStall(world.stalling.handle);
    std::this_thread::sleep_for(std::chrono::microseconds(200));
    simRelease(gate);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  for (std::thread& thread : threads) thread.join();

  for (const Held& held : world.passed_on) Worker(world, 0, 0).release(held);
  for (const Subject& subject : world.subjects) settle(subject, tally);
  CUDA_CHECK(StreamDestroy, world.stalling.handle);
  // Each wait for a device frees a scratch block, which is outside the caps.
  const size_t scratch = 16 * kAlignment;
  const size_t most = std::max(most_on_the_device(world.subjects[0].config),
                               most_on_the_device(world.subjects[1].config));
  require(simDevicePeak() <= most + scratch, "a device held more than its heap's cap");
  require(!budget || simBytes(true) <= budget->cap.limit + scratch,
          "CUDA gave more than the budget");
  tally.refusals += world.refusals;
  require(!*simTakeViolations(), "the simulator reported the above");
  require(!simLiveObjects(), "a CUDA object was left over");
}

}  // namespace stress

int main(int count, char** arguments) {
  stress::require(count == 3, "give a seed and a number of operations");
  holopool::cuda::load(SIMULATOR);
  holopool::cuda::device_count();
  stress::Dice dice{std::mt19937_64(std::stoull(arguments[1]))};
  stress::Tally tally;
  size_t done = 0;
  for (; done < std::stoull(arguments[2]); done += stress::kRound) stress::run_round(dice, tally);
  printf("%zu operations on the simulated runtime: %zu allocations, %zu waits, %zu refusals\n",
         done, tally.allocations, tally.waits, tally.refusals);
}
