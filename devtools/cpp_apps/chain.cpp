// A camera, a filter and a display, on one BlockMemoryPool of system memory.
#include <algorithm>
#include <fstream>
#include <holoscan/operators/ping_tensor_rx/ping_tensor_rx.hpp>
#include <holoscan/operators/ping_tensor_tx/ping_tensor_tx.hpp>

#include "common.h"

// `timed=1` prints no checksums, but the median time between frames and the peak resident
// kilobytes.
class Display : public Operator {
 public:
  Display() = default;
  void setup(OperatorSpec& spec) override { spec.input<FrameMessage>("in"); }
  void compute(InputContext& input, OutputContext&, ExecutionContext&) override {
    const Frame frame = receive_frame(input, "in");
    const uint64_t sum = checksum(frame.bytes, frame.size);
    const auto now = std::chrono::steady_clock::now();
    intervals_.push_back(std::chrono::duration<double>(now - std::exchange(latest_, now)).count());
    if (!is_timed_) printf("frame %zu: %lu\n", intervals_.size(), sum);
  }
  void stop() override {
    std::sort(intervals_.begin(), intervals_.end());
    if (!is_timed_) return;
    // `getrusage` would count what the process had before its `exec`.
    std::ifstream status("/proc/self/status");
    std::string word;
    while (status >> word && word != "VmHWM:") continue;
    status >> word;
    printf("%.9f %s\n", intervals_[intervals_.size() / 2], word.c_str());
  }

 private:
  const bool is_timed_ = setting("timed");
  std::vector<double> intervals_;
  std::chrono::steady_clock::time_point latest_;
};

// It takes a table from its allocator before the run, and gives it back at the end.
class Calibrator : public Stage {
 public:
  HOLOSCAN_OPERATOR_FORWARD_ARGS_SUPER(Calibrator, Stage)
  void setup(OperatorSpec& spec) override { declare_pool(spec); }
  void initialize() override {
    Stage::initialize();
    table_ = pool_->allocate(4096, MemoryStorageType::kSystem);
  }
  void compute(InputContext&, OutputContext&, ExecutionContext&) override {
    memset(table_, 0, 4096);
  }
  void stop() override { pool_->free(table_); }

 private:
  nvidia::byte* table_ = nullptr;
};

class Chain : public Application {
 public:
  using Application::Application;
  void compose() override {
    auto pool = make_resource<BlockMemoryPool>(
        "frames", Arg("storage_type", int32_t(setting("storage_type", 2))),
        Arg("block_size", uint64_t(setting("block_size", 8 << 20))),
        Arg("num_blocks", uint64_t(setting("num_blocks", 16))));
    auto count = make_condition<CountCondition>(setting("frames", 40));
    auto camera =
        make_operator<Camera>(text_setting("camera", "camera"), count, Arg("allocator", pool));
    if (setting("awaits"))
      camera->add_arg(make_condition<MemoryAvailableCondition>(
          "room", Arg("allocator", std::shared_ptr<Allocator>(pool)),
          Arg("min_blocks", uint64_t(2))));
    auto filter = make_operator<Filter>("filter", Arg("allocator", pool));
    add_flow(camera, filter);
    add_flow(filter, make_operator<Display>("display"));
    if (setting("extras")) add_extras();
  }

 private:
  void add_extras() {
    // Holoscan's own operator makes an allocator for itself.
    add_flow(make_operator<ops::PingTensorTxOp>("ping", make_condition<CountCondition>(5),
                                                Arg("storage_type", std::string("system"))),
             make_operator<ops::PingTensorRxOp>("pong"));
    add_operator(
        make_operator<Calibrator>("calibrator", make_condition<CountCondition>(2),
                                  Arg("allocator", make_resource<UnboundedAllocator>("tables"))));
  }
};

int main(int count, char** arguments) { return run_app<Chain>(count, arguments); }
