// What the C++ test apps share. They are ordinary Holoscan apps, and know nothing of holopool.
// Each takes settings as `key=value` arguments, and prints a checksum of every frame.
#pragma once

#include <chrono>
#include <cstdio>
#include <cstring>
#include <gxf/std/tensor.hpp>
#include <holoscan/holoscan.hpp>
#include <map>
#include <thread>
#include <vector>

using namespace holoscan;
using FrameMessage = holoscan::gxf::Entity;
using Storage = nvidia::gxf::MemoryStorageType;

inline std::map<std::string, std::string> settings;

inline std::string text_setting(const std::string& key, const std::string& otherwise = "") {
  return settings.count(key) ? settings[key] : otherwise;
}
inline int64_t setting(const std::string& key, int64_t otherwise = 0) {
  return settings.count(key) ? std::stoll(settings[key]) : otherwise;
}

struct Frame {
  nvidia::gxf::Entity message;
  uint8_t* bytes;
  size_t size;
};

inline Frame new_frame(ExecutionContext& context, Allocator& pool, size_t size, Storage storage) {
  auto allocator =
      nvidia::gxf::Handle<nvidia::gxf::Allocator>::Create(context.context(), pool.gxf_cid());
  auto message = nvidia::gxf::Entity::New(context.context()).value();
  auto tensor = message.add<nvidia::gxf::Tensor>("frame").value();
  if (!tensor->reshape<uint8_t>(nvidia::gxf::Shape{int32_t(size)}, storage, allocator.value()))
    throw std::runtime_error("no memory for a frame");
  return {message, tensor->pointer(), size};
}

inline Frame receive_frame(InputContext& input, const char* port) {
  nvidia::gxf::Entity message = input.receive<FrameMessage>(port).value();
  auto tensor = message.get<nvidia::gxf::Tensor>("frame").value();
  return {message, tensor->pointer(), tensor->size()};
}

inline void send_frame(OutputContext& output, Frame frame) {
  FrameMessage message(std::move(frame.message));
  output.emit(message, "out");
}

inline uint64_t checksum(const uint8_t* bytes, size_t size) {
  uint64_t sum = 0;
  for (size_t at = 0; at < size; at += 64) sum = sum * 31 + bytes[at];
  return sum;
}

// An operator with a pool.
class Stage : public Operator {
 public:
  HOLOSCAN_OPERATOR_FORWARD_ARGS(Stage)
  Stage() = default;

 protected:
  void declare_pool(OperatorSpec& spec) { spec.param(pool_, "allocator", "Pool", "For frames"); }
  Parameter<std::shared_ptr<Allocator>> pool_;
  int64_t number_ = 0;
};

// With `ring=N` it refills N frames in turn, and otherwise makes a new one each time.
class Camera : public Stage {
 public:
  HOLOSCAN_OPERATOR_FORWARD_ARGS_SUPER(Camera, Stage)
  void setup(OperatorSpec& spec) override {
    declare_pool(spec);
    spec.output<FrameMessage>("out");
  }
  void compute(InputContext&, OutputContext& output, ExecutionContext& context) override {
    const bool refills = ring_size_ && ring_.size() == ring_size_;
    Frame frame = refills ? ring_[number_ % ring_size_]
                          : new_frame(context, *pool_.get(), size_, Storage::kSystem);
    if (ring_.size() < ring_size_) ring_.push_back(frame);
    memset(frame.bytes, int(++number_), frame.size);
    send_frame(output, frame);
  }
  void stop() override { ring_.clear(); }

 private:
  const size_t size_ = setting("frame_size", 1 << 20), ring_size_ = setting("ring");
  std::vector<Frame> ring_;
};

// `overrun=NAME` makes that filter write past the end of its output, `draws=NAME` makes it write
// to its input, and `keeps=NAME` makes it keep every output.
class Filter : public Stage {
 public:
  HOLOSCAN_OPERATOR_FORWARD_ARGS_SUPER(Filter, Stage)
  void setup(OperatorSpec& spec) override {
    declare_pool(spec);
    spec.input<FrameMessage>("in").connector(IOSpec::ConnectorType::kDoubleBuffer,
                                             Arg("capacity", uint64_t(setting("queue", 1))));
    spec.output<FrameMessage>("out");
  }
  void start() override {
    overruns_ = text_setting("overrun") == name();
    draws_ = text_setting("draws") == name();
    keeps_ = text_setting("keeps") == name();
  }
  void stop() override { kept_.clear(); }
  void compute(InputContext& input, OutputContext& output, ExecutionContext& context) override {
    const Frame in = receive_frame(input, "in");
    Frame out = new_frame(context, *pool_.get(), in.size / 2, Storage::kSystem);
    for (size_t at = 0; at < out.size; ++at) out.bytes[at] = in.bytes[2 * at] + name().size();
    if (overruns_) out.bytes[out.size] = 1;
    if (draws_) ++in.bytes[1];
    if (keeps_) kept_.push_back(out);
    if (pause_.count()) std::this_thread::sleep_for(pause_);
    send_frame(output, out);
  }

 private:
  bool overruns_ = false, draws_ = false, keeps_ = false;
  std::vector<Frame> kept_;
  const std::chrono::microseconds pause_{setting("pause")};
};

template <typename App>
int run_app(int count, char** arguments) {
  for (int index = 1; index < count; ++index)
    if (const char* equals = strchr(arguments[index], '='))
      settings[std::string(arguments[index], equals - arguments[index])] = equals + 1;
  auto app = make_application<App>(std::vector<std::string>{"app", "app"});
  try {
    for (int run = 0; run < setting("runs", 1); ++run) app->run();
  } catch (const std::exception& error) {
    fprintf(stderr, "the run failed: %s\n", error.what());
    return 3;
  }
  return 0;
}
