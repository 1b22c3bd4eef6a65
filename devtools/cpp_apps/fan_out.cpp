// A camera feeds two slow filters, whose outputs are joined, on a threaded scheduler.
#include "common.h"

class Join : public Operator {
 public:
  Join() = default;
  void setup(OperatorSpec& spec) override {
    spec.input<FrameMessage>("left");
    spec.input<FrameMessage>("right");
    spec.multi_port_condition(ConditionType::kMultiMessageAvailable, {"left", "right"},
                              ArgList{Arg("sampling_mode", std::string("PerReceiver")),
                                      Arg("min_sizes", std::vector<size_t>{1, 1})});
  }
  void compute(InputContext& input, OutputContext&, ExecutionContext&) override {
    const Frame left = receive_frame(input, "left"), right = receive_frame(input, "right");
    printf("frame %d: %lu %lu\n", ++number_, checksum(left.bytes, left.size),
           checksum(right.bytes, right.size));
  }

 private:
  int number_ = 0;
};

class FanOut : public Application {
 public:
  using Application::Application;
  void compose() override {
    auto frames = make_resource<BlockMemoryPool>(
        "frames", Arg("storage_type", int32_t(setting("storage_type", 2))),
        Arg("block_size", uint64_t(setting("block_size", 4 << 20))),
        Arg("num_blocks", uint64_t(setting("num_blocks", 64))));
    auto results = make_resource<UnboundedAllocator>("results");
    auto count = make_condition<CountCondition>(setting("frames", 60));
    auto camera = make_operator<Camera>("camera", count, Arg("allocator", frames));
    auto join = make_operator<Join>("join");
    for (const char* side : {"left", "right"}) {
      auto filter = make_operator<Filter>(side, Arg("allocator", results));
      add_flow(camera, filter);
      add_flow(filter, join, {{"out", side}});
    }
    const ArgList threads{Arg("worker_thread_number", int64_t(3)),
                          Arg("stop_on_deadlock_timeout", int64_t(300))};
    if (text_setting("scheduler") == "multi_thread")
      scheduler(make_scheduler<MultiThreadScheduler>("threads", threads));
    else
      scheduler(make_scheduler<EventBasedScheduler>("threads", threads));
  }
};

int main(int count, char** arguments) {
  settings = {{"queue", "8"}, {"pause", "2000"}};
  return run_app<FanOut>(count, arguments);
}
