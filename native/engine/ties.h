// The streams that an app's own code makes or makes current, and who is tied to each.
//
// A fence misses non-blocking streams, and to wait for them all would let one busy background
// stream freeze a pipeline. So a freed block waits only for the streams of those who may have read
// it: operators, and threads outside ticks. reuse.cpp decides which. Hooks on CuPy and PyTorch
// report the streams. Any thread may call all of this, under a heap's lock too.
#pragma once

#include <optional>

#include "tick_end.h"

namespace holopool {

// A stream whose handle is safe to touch until `end` is called for it. After that, one last event
// stands for all its work.
class TiedStream {
 public:
  // A stream whose destruction will be reported. CUDA is asked if `blocking` is not given.
  static std::shared_ptr<TiedStream> add(void* handle, int device, std::optional<bool> blocking);
  static void add(std::shared_ptr<OperatorStream> from_the_framework);
  // The same for any stream, which counts as destroyed when the last borrower has given it back.
  static std::shared_ptr<TiedStream> borrow(void* handle, int device);
  void give_back() noexcept;
  static std::shared_ptr<TiedStream> find(void* handle);
  static void end(void* handle) noexcept;  // just before the stream is destroyed

  // Says which kinds of stream a heap will want events on. No others get a last event.
  static void want_events(bool on_blocking_streams);

  explicit TiedStream(std::shared_ptr<OperatorStream> events, bool is_capturing = false)
      : events(std::move(events)), was_first_seen_capturing_(is_capturing) {}
  void* handle() const { return events->stream.handle; }
  bool has_ended() const { return has_ended_; }

  // What comes after all its work so far. Null if it ended with no event. Unless `at_once`, the
  // event is recorded by a later call of `record`, and so serves many blocks.
  std::shared_ptr<TickEnd> end_of_work(bool at_once);
  void record() noexcept;
  // A capturing stream takes no event, so one from before its capture stands in.
  void before_capture(bool a_block_names_it) noexcept;
  void after_capture();
  std::shared_ptr<TickEnd> end_before_capture();
  std::shared_ptr<Graph> graph();  // that it is capturing, or null

  enum class Outcome { may_have_work, finished, ended_with_no_event };
  Outcome outcome();

  const std::shared_ptr<OperatorStream> events;

 private:
  bool wants_events() const;
  void record_last_event() noexcept;
  std::shared_ptr<TickEnd> end_of_work_locked(bool at_once);

  std::mutex mutex_;
  std::shared_ptr<TickEnd> last_;
  bool was_first_seen_capturing_;  // and still is, so nobody who is tied to it has queued any work
  std::atomic<bool> has_ended_{false};
  size_t borrowers_ = 0;  // the list of streams guards these two
  bool is_only_borrowed_ = false;
};

// The streams of one operator, or of one thread outside ticks.
class StreamTies {
 public:
  struct Tie {
    std::shared_ptr<TiedStream> stream;
    bool was_current = false, was_made = false;
    size_t scopes = 0;       // in which it is current now
    uint64_t last_used = 0;  // on the tick clock: when it was made or last current
    bool used_since(uint64_t time) const { return scopes || last_used > time; }
  };

  // The ticking operator's, or else this thread's. Null if the thread has none, unless `create`.
  static std::shared_ptr<StreamTies> of_the_caller(bool create);
  explicit StreamTies(std::optional<uint32_t> operator_label = {}) : label_(operator_label) {}

  void add(std::shared_ptr<TiedStream> stream, bool was_made);  // for use by its handle
  void enter(std::shared_ptr<TiedStream> stream);
  void leave(const TiedStream& stream);
  void record_events();  // that frees in a tick have put off until its end

  bool is_empty() const { return is_empty_.load(std::memory_order_acquire); }
  bool is_an_operators() const { return label_.has_value(); }
  // Appends the ties that can bear on a block that was born at that time. An operator's last for
  // good. False if a stream that was in use since then has ended with no event.
  bool list_since(uint64_t born, std::vector<Tie>& ties);
  bool has_a_stream_that_was_never_current();

  std::atomic<bool> thread_has_ended{false};

 private:
  Tie& tie_for(std::shared_ptr<TiedStream> stream);
  void forget_ended_streams();

  const std::optional<uint32_t> label_;
  std::mutex mutex_;
  std::vector<Tie> ties_;  // the most recently used last
  std::atomic<bool> is_empty_{true};
  uint64_t unrecorded_use_ = 0;  // the last use of a stream that has ended with no event
  bool forgot_one_never_current_ = false;
};

// Ties a stream to the caller for as long as it is a library's current stream.
class CurrentStream {
 public:
  // `is_reported`: its destruction will be reported, or will never come.
  CurrentStream(void* handle, int device, bool is_reported, std::optional<bool> blocking);
  CurrentStream(const CurrentStream&) = delete;
  ~CurrentStream();

 private:
  std::shared_ptr<TiedStream> stream_;  // null if it needs no tie
  std::shared_ptr<StreamTies> ties_;
  void* outer_;
};

// PyTorch's current stream belongs to the thread. It lasts until it is replaced, even into other
// operators' ticks.
void set_lasting_stream(void* handle, int device, bool is_reported, std::optional<bool> blocking);
void tie_lasting_streams(StreamTies& ties);

void* current_stream();  // that of this thread's innermost CurrentStream, or null
// Changes whenever this thread's current stream does. No two threads have the same value.
uint64_t last_stream_switch();

}  // namespace holopool
