// What the engine knows of a running pipeline: its operators, their ticks and streams, and who is
// downstream of whom.
//
// Operators seldom say which buffers they read. But a buffer can reach only the operators
// downstream of its maker, so a freed block can wait for the ends of their ticks in place of a
// fence across the device. The framework describes the pipeline as plain data. Any thread may call
// these classes, even under a heap's lock.
#pragma once

#include <functional>

#include "engine/heap/inspector.h"
#include "engine/ordering/ties.h"

namespace holopool {

// The stream on which an operator first writes device memory that it asked for with no stream.
enum class FirstWrite { unknown, own_stream, own_or_legacy_stream };

struct OperatorTraits {
  uint32_t label = 0;
  std::vector<size_t> next;      // the operators that it sends to
  bool watched = true;           // its ticks are reported, and it sends only to `next`
  bool known = false;            // by the end of a tick, its streams come after all its work
  bool needs_blocking = false;   // it is known only while its streams are blocking ones
  bool forwards = true;          // it may send on what it received
  bool in_python = false;        // so what it sends may be released late
  bool borrows_streams = false;  // it may use its senders' streams without being given them
  FirstWrite first_write = FirstWrite::unknown;
  int64_t period = 0;  // the nanoseconds that its conditions leave between ticks, if they say
  // Whether another operator can get its message before its tick is over. This is called during
  // that tick.
  std::function<bool()> sends_early = [] { return false; };
};

class Pipeline;
class Operator;
inline thread_local Operator* ticking = nullptr;  // the operator whose tick this thread is in
// How many tensors have been dropped and not yet released. See heap/late_releases.h.
inline std::atomic<int> late_releases_under_way{0};
inline std::atomic<uint64_t> ticks_begun{0}, ticks_ended{0};  // of all operators

class Operator {
 public:
  Operator(Pipeline& pipeline, OperatorTraits traits)
      : traits(std::move(traits)),
        ties(std::make_shared<StreamTies>(this->traits.label)),
        pipeline_(pipeline) {}
  std::shared_ptr<Operator> share();  // the reference keeps the whole pipeline alive

  // Call these on the thread that runs the operator. Its start and its stop count as ticks, in
  // which it is not computing.
  void begin_tick(bool computing = true);
  void give(std::shared_ptr<OperatorStream> stream, bool as_its_own);
  void lose_track() { lost_ = true; }  // it got a stream that we cannot follow
  void end_tick(bool succeeded) noexcept;
  uint64_t tick_began() const { return began_; }
  bool computing() const { return computing_; }
  // The stream on which the operator will first use memory that it asks for with no stream, or null
  // if that is not known.
  const Stream* implied_stream(int device) const;

  // From now on, this operator and its readers end each tick with events that cover this device.
  void follow_on(int device) {
    if (!(followed_ >> device & 1)) start_following(device);
  }
  // Appends the tick ends that cover the operator's work so far, unless it has not run since that
  // time.
  void add_ends(uint64_t since, int device, std::vector<std::shared_ptr<TickEnd>>& ends);
  std::shared_ptr<OperatorStream> stream_with(void* handle);
  // If the operator was given this stream and the stream is surely still alive, returns it. Call it
  // in the operator's tick.
  const Stream* living_stream(void* handle);
  uint64_t ticks() const { return ticks_; }  // those in which it computed
  bool has_run_since(uint64_t time);
  bool has_begun_a_tick_since(uint64_t time);
  bool a_reader_has(void* handle);
  bool escapes_fences() const { return escapes_fences_; }  // it has a non-blocking stream
  bool is_watched() const { return traits.watched && !lost_; }
  bool is_known() const { return traits.known && !doubted_ && !lost_; }
  bool sends_to(const Operator& other) const;
  const Pipeline& pipeline() const { return pipeline_; }

  const OperatorTraits traits;
  const std::shared_ptr<StreamTies> ties;
  // The operators that may see what this one makes, with itself first. The flags say whether all of
  // them are known, and whether any releases late.
  std::vector<Operator*> readers;
  bool readers_known = true, readers_release_late = false;
  bool has_waited_in_vain = false;  // in its latest wait under a budget; see heap/lone_request.h

 private:
  friend Pipeline;
  struct GivenStream {
    std::shared_ptr<OperatorStream> stream;
    std::shared_ptr<TickEnd> last;
    bool follows_legacy;
  };
  [[gnu::noinline]] void start_following(int device);
  void add_stream(std::shared_ptr<OperatorStream> stream, bool follows_legacy);
  void cover_legacy_stream(int device);

  Pipeline& pipeline_;
  std::vector<Operator*> senders_;
  // Bit masks of devices: those on which its own blocks follow the pipeline, and those that its
  // tick ends must cover.
  std::atomic<uint64_t> followed_{0}, covered_{0};
  std::atomic<bool> doubted_{false}, lost_{false}, escapes_fences_{false};
  std::shared_ptr<OperatorStream> own_stream_;     // in this tick
  Inspector* inspector_ = nullptr;                 // in this tick
  bool computing_ = false, is_estimated_ = false;  // in this tick
  std::atomic<uint64_t> ticks_{0};

  std::mutex mutex_;
  std::vector<GivenStream>
      streams_;  // every stream it was ever given, since it may keep the handles
  uint64_t began_ = 0, ended_ = 0;
};

class Pipeline : public std::enable_shared_from_this<Pipeline> {
 public:
  explicit Pipeline(std::vector<OperatorTraits> traits);
  Operator& operator[](size_t index) { return *operators_.at(index); }

  // Whether one thread runs all its ticks, and the framework holds no frame outside them.
  bool ticks_one_at_a_time = false;
  int64_t longest_period = 0;  // of any operator

 private:
  friend Operator;
  void find_readers(Operator& maker);
  std::shared_ptr<OperatorStream> legacy_follower(int device);

  std::vector<std::unique_ptr<Operator>> operators_;
  std::mutex mutex_;
  std::vector<std::shared_ptr<OperatorStream>> legacy_followers_;  // by device
};

}  // namespace holopool
