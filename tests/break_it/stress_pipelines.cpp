// Random pipelines whose operators are threads. They order each read after its write, and leave the
// ordering of reuse to the engine. Usage: stress_pipelines SEED TICKS.
#include <deque>

#include "engine/ordering/reported_capture.h"
#include "engine/pipeline/pipeline.h"
#include "stress.h"

extern "C" int cudaGraphDestroy(void* graph);

namespace stress {

constexpr size_t kFrames = 200, kLongestQueue = 3, kSize = 256 << 10;

struct Frame {
  ~Frame() {
    heap.free(address, {}, Lease::foreign);
    CUDA_CHECK(EventDestroy, written);
  }
  Heap& heap;
  uintptr_t address;
  void* written;
};
using Message = std::shared_ptr<Frame>;

struct Mailbox {
  void put(Message message) {
    const std::lock_guard guard(mutex);
    if (messages.size() < kLongestQueue) messages.push_back(std::move(message));
  }
  Message take() {
    const std::lock_guard guard(mutex);
    if (messages.empty()) return nullptr;
    Message message = std::move(messages.front());
    messages.pop_front();
    return message;
  }
  std::mutex mutex;
  std::deque<Message> messages;
};

struct Stage {
  Message make_frame(Heap& heap) {
    Request request{Kind::device, kSize, {dice.one_in(2), handle}, 0, Lease::foreign};
    const uintptr_t address = heap.allocate(request).address;
    void* written = nullptr;
    CUDA_CHECK(EventCreateWithFlags, &written, cuda::kEventDisableTiming);
    simTouch(reinterpret_cast<void*>(address), kSize, true, handle, false);
    CUDA_CHECK(EventRecord, written, handle);
    return Message(new Frame{heap, address, written});
  }

  // As a Python operator might: on a stream that it makes for this frame, and destroys at once.
  void read_on_its_own_stream(Heap& heap, const Frame& frame) {
    void* own = nullptr;
    CUDA_CHECK(StreamCreateWithFlags, &own, cuda::kStreamNonBlocking);
    {
      const CurrentStream current(own, 0, true, false);
      CUDA_CHECK(StreamWaitEvent, own, frame.written, 0);
      simTouch(reinterpret_cast<void*>(frame.address), kSize, false, own, false);
      if (captures && dice.one_in(16)) capture_a_temporary(heap, own);
    }
    forget_stream(heap, own);
    TiedStream::end(own);
    CUDA_CHECK(StreamDestroy, own);
  }

  void capture_a_temporary(Heap& heap, void* own) {
    constexpr int kRelaxed = 2;
    ReportedCapture capture(own, 0);
    CUDA_CHECK(StreamBeginCapture, own, kRelaxed);
    capture.begun();
    try {
      const Request request{Kind::device, kSize, {true, own}, 0, Lease::pointer, WaitPolicy::none};
      heap.free(heap.allocate(request).address, {true, own}, Lease::pointer);
    } catch (const Exhausted&) {
    }
    void* graph = nullptr;
    CUDA_CHECK(StreamEndCapture, own, &graph);
    require(!cudaGraphDestroy(graph), "the capture gave no graph");
  }

  // Returns what it sends.
  Message tick(Heap& heap, Message input, Mailbox& deleter) {
    if (stream) ticking->give(stream, true);
    for (const Message& each : {kept, input}) {
      if (!each) continue;
      CUDA_CHECK(StreamWaitEvent, handle, each->written, 0);
      simTouch(reinterpret_cast<void*>(each->address), kSize, false, handle, false);
    }
    if (input && !ticking->traits.known && dice.one_in(3)) read_on_its_own_stream(heap, *input);
    if (dice.one_in(8)) kept = input;
    if (input && dice.one_in(3)) deleter.put(input);
    try {
      if (dice.one_in(3)) make_frame(heap);
      return input && dice.one_in(2) ? input : make_frame(heap);
    } catch (const Exhausted&) {
      return kept = nullptr;
    }
  }

  Dice dice;
  bool captures = false;
  void* handle = nullptr;
  std::shared_ptr<OperatorStream> stream;
  Mailbox inbox;
  Message kept;
};

std::shared_ptr<Heap> make_heap(Dice& dice, bool all_known) {
  HeapConfig config;
  config.cuda = true;
  config.unknown_readers = all_known ? UnknownReaders::fence : UnknownReaders::pipeline;
  SubheapConfig& subheap = config.subheaps.emplace_back();
  subheap.kind = Kind::device;
  subheap.source.type = SourceType::device_malloc;
  subheap.limit = kSize << (1 + dice.below(6));
  if ((subheap.fixed = dice.one_in(2))) {
    subheap.initial = subheap.limit;
    subheap.block_size = kSize;
  }
  return Heap::create(config);
}

size_t run_pipeline(Dice& dice) {
  simConfigure(dice.engine(), 1, size_t{1} << 36, true, true, false, true);
  const bool all_known = dice.one_in(2), captures = !all_known && dice.one_in(2);
  const std::shared_ptr<Heap> heap = make_heap(dice, all_known);
  std::deque<Stage> stages(2 + dice.below(4));
  std::vector<OperatorTraits> traits(stages.size());
  for (size_t index = 0; index < stages.size(); ++index) {
    Stage& stage = stages[index];
    stage.dice.engine.seed(dice.engine());
    stage.captures = captures;
    traits[index].label = index + 1;
    traits[index].known = all_known;
    traits[index].first_write = FirstWrite::own_stream;
    for (size_t senders = index ? 1 + dice.below(2) : 0; senders--;)
      traits[dice.below(index)].next.push_back(index);
    if (dice.one_in(5)) continue;  // it uses the legacy stream
    CUDA_CHECK(StreamCreateWithFlags, &stage.handle, dice.one_in(2) ? 0 : cuda::kStreamNonBlocking);
    stage.stream = OperatorStream::adopt(stage.handle, 0);
  }

  const auto pipeline = std::make_shared<Pipeline>(traits);
  std::atomic<size_t> ticks{0}, frames{0};
  Mailbox deleter;
  std::vector<std::thread> threads;
  for (size_t index = 0; index < stages.size(); ++index)
    threads.emplace_back([&, index] {
      for (; frames < kFrames; std::this_thread::yield()) {
        Message input = stages[index].inbox.take();
        if (index && !input) continue;
        (ticking = &(*pipeline)[index])->begin_tick();
        const Message output = stages[index].tick(*heap, std::move(input), deleter);
        std::exchange(ticking, nullptr)->end_tick(true);
        for (size_t next : traits[index].next)
          if (output) stages[next].inbox.put(output);
        ++ticks;
        frames += !index;
      }
    });
  for (; frames < kFrames; std::this_thread::yield()) deleter.take();
  for (std::thread& thread : threads) thread.join();

  for (Stage& stage : stages) {
    if (!stage.stream) continue;
    forget_stream(*heap, stage.handle);
    stage.stream->note_destroyed();
    CUDA_CHECK(StreamDestroy, stage.handle);
  }
  stages.clear();
  deleter.messages.clear();
  while (heap->locked()->ledger.totals().in_use.now) std::this_thread::yield();  // graphs go late
  validate(*heap);
  // While a capture begins, the legacy stream can take no event, and a fence stands in for one.
  require(captures || !heap->locked()->subheaps.snapshot(false).fences, "there was a fence");
  heap->close();
  return ticks;
}

}  // namespace stress

int main(int count, char** arguments) {
  using namespace stress;
  require(count == 3, "give a seed and a number of ticks");
  cuda::load(SIMULATOR);
  cuda::device_count();
  Dice dice{std::mt19937_64(std::stoull(arguments[1]))};
  size_t ticks = 0, pipelines = 0;
  for (; ticks < std::stoull(arguments[2]); ++pipelines) {
    ticks += run_pipeline(dice);
    require(!*simTakeViolations(), "the simulator reported the above");
    for (int tries = 0; simLiveObjects() && tries < 1000; ++tries) usleep(1000);  // as above
    require(!simLiveObjects(), "a CUDA object was left over");
  }
  printf("%zu ticks of %zu pipelines on the simulated runtime\n", ticks, pipelines);
}
