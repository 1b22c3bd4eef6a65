// Frames in device memory. One stage calls cudaMalloc in every frame, and the last reads on a
// non-blocking stream of its own.
#include <cuda_runtime_api.h>

#include <holoscan/core/gpu_resident_operator.hpp>

#include "common.h"

void check(cudaError_t status) {
  if (status != cudaSuccess) throw std::runtime_error(cudaGetErrorName(status));
}

constexpr size_t kFrameSize = 1 << 20, kSampleSize = 4096;
std::atomic<int> frames_recorded{0};

class DeviceCamera : public Stage {
 public:
  HOLOSCAN_OPERATOR_FORWARD_ARGS_SUPER(DeviceCamera, Stage)
  void setup(OperatorSpec& spec) override {
    declare_pool(spec);
    spec.output<FrameMessage>("out");
  }
  void compute(InputContext&, OutputContext& output, ExecutionContext& context) override {
    Frame frame = new_frame(context, *pool_.get(), kFrameSize, Storage::kDevice);
    check(cudaMemset(frame.bytes, int(++number_), frame.size));
    send_frame(output, frame);
  }
};

class Denoiser : public Stage {
 public:
  HOLOSCAN_OPERATOR_FORWARD_ARGS_SUPER(Denoiser, Stage)
  void setup(OperatorSpec& spec) override {
    declare_pool(spec);
    spec.input<FrameMessage>("in");
    spec.output<FrameMessage>("out");
  }
  void compute(InputContext& input, OutputContext& output, ExecutionContext& context) override {
    const Frame in = receive_frame(input, "in");
    Frame out = new_frame(context, *pool_.get(), in.size / 2, Storage::kDevice);
    void* scratch;
    check(cudaMalloc(&scratch, 3 * kFrameSize));
    check(cudaMemcpy(scratch, in.bytes, in.size, cudaMemcpyDefault));
    check(cudaMemcpy(out.bytes, scratch, out.size, cudaMemcpyDefault));
    if (text_setting("overrun") == name()) check(cudaMemset(out.bytes + out.size, 1, 1));
    check(cudaStreamSynchronize(cudaStreamLegacy));
    if (!setting("keeps_scratch")) check(cudaFree(scratch));
    send_frame(output, out);
  }
};

// `late=1` lets go of each frame before its copy has run, which a stock pool does not survive.
class Recorder : public Operator {
 public:
  Recorder() = default;
  void setup(OperatorSpec& spec) override { spec.input<FrameMessage>("in"); }
  void initialize() override {
    Operator::initialize();
    check(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
  }
  void start() override { check(cudaMallocHost(&samples_, setting("frames", 40) * kSampleSize)); }
  void compute(InputContext& input, OutputContext&, ExecutionContext&) override {
    const Frame frame = receive_frame(input, "in");
    check(cudaMemcpyAsync(sample(count_++), frame.bytes, kSampleSize, cudaMemcpyDefault, stream_));
    ++frames_recorded;
    if (!setting("late")) check(cudaStreamSynchronize(stream_));
  }
  void stop() override {
    check(cudaStreamSynchronize(stream_));
    for (int number = 0; number < count_; ++number)
      printf("frame %d: %lu\n", number + 1, checksum(sample(number), kSampleSize));
    check(cudaFreeHost(samples_));
    check(cudaStreamDestroy(stream_));
  }

 private:
  uint8_t* sample(int number) { return static_cast<uint8_t*>(samples_) + number * kSampleSize; }
  cudaStream_t stream_ = nullptr;
  void* samples_ = nullptr;
  int count_ = 0;
};

// Until the last frame has been recorded.
void keep_a_new_stream_busy() {
  cudaStream_t stream;
  check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  const auto stay_busy = [](void*) {
    while (frames_recorded < 40) std::this_thread::sleep_for(std::chrono::milliseconds(1));
  };
  check(cudaLaunchHostFunc(stream, stay_busy, nullptr));
}

// It has nothing to do with the frames.
class Uploader : public Operator {
 public:
  HOLOSCAN_OPERATOR_FORWARD_ARGS(Uploader)
  void initialize() override {
    keep_a_new_stream_busy();
    Operator::initialize();
  }
  void compute(InputContext&, OutputContext&, ExecutionContext&) override {}
};

class Resident : public GPUResidentOperator {
 public:
  void compute(InputContext&, OutputContext&, ExecutionContext&) override {}
};

// `resident=1` makes it a GPU-resident graph. `busy=main` or `busy=operator` keeps an unrelated
// stream busy.
class OnDevice : public Application {
 public:
  using Application::Application;
  void compose() override {
    if (setting("resident")) return add_operator(make_operator<Resident>("resident"));
    if (text_setting("busy") == "operator")
      add_operator(make_operator<Uploader>("uploader", make_condition<CountCondition>(1)));
    const std::shared_ptr<Allocator> pool = make_pool(text_setting("class", "BlockMemoryPool"));
    auto count = make_condition<CountCondition>(setting("frames", 40));
    auto denoiser = make_operator<Denoiser>("denoiser", Arg("allocator", pool));
    add_flow(make_operator<DeviceCamera>("camera", count, Arg("allocator", pool)), denoiser);
    add_flow(denoiser, make_operator<Recorder>("recorder"));
  }

 private:
  std::shared_ptr<Allocator> make_pool(const std::string& kind) {
    ArgList arguments{Arg("dev_id", int32_t(setting("dev_id")))};
    for (const auto& [key, value] : settings)
      if (key.find("_memory_") != key.npos || key == "release_threshold")
        arguments.add(Arg(key, value));
    if (kind == "RMMAllocator") return make_resource<RMMAllocator>("frames", arguments);
    if (kind == "StreamOrderedAllocator")
      return make_resource<StreamOrderedAllocator>("frames", arguments);
    if (kind == "UnboundedAllocator") return make_resource<UnboundedAllocator>("frames");
    return make_resource<BlockMemoryPool>(
        "frames", arguments, Arg("storage_type", int32_t(setting("storage_type", 1))),
        Arg("block_size", uint64_t(setting("block_size", 4 << 20))),
        Arg("num_blocks", uint64_t(setting("num_blocks", 8))));
  }
};

int main(int count, char** arguments) {
  if (count > 1 && !strcmp(arguments[1], "busy=main")) keep_a_new_stream_busy();
  return run_app<OnDevice>(count, arguments);
}
