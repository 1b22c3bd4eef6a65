// The streams that an app's own code makes or makes current, and who is tied to each.
//
// A fence misses non-blocking streams, and to wait for them all would let one busy background
// stream freeze a pipeline. So a freed block waits only for the streams of those who may have read
// it: operators, and threads outside ticks. reuse.cpp decides which. Hooks on CuPy and PyTorch
// report the streams. Any thread may call all of this, even under a heap's lock.
#pragma once

#include "tied_stream.h"

namespace holopool {

// The streams of one operator, or of one thread outside ticks.
class StreamTies {
 public:
  struct Tie {
    std::shared_ptr<TiedStream> stream;
    bool was_current = false, was_made = false;
    // On the tick clock: the tie applies only to blocks that were born before this time.
    uint64_t reaches = 0;
    size_t scopes = 0;       // the number of open scopes in which the stream is current
    uint64_t last_used = 0;  // on the tick clock: when it was made or last current
    bool used_since(uint64_t time) const { return scopes || last_used > time; }
  };

  // The ties of the ticking operator, or else of this thread. Null if the thread has none, unless
  // `create` is set.
  static std::shared_ptr<StreamTies> of_the_caller(bool create);
  explicit StreamTies(std::optional<uint32_t> operator_label = {}) : label_(operator_label) {}

  // A stream that is used by its handle.
  void add(std::shared_ptr<TiedStream> stream, bool was_made);
  // `enter` and `leave` bracket a scope in which the stream is current.
  void enter(std::shared_ptr<TiedStream> stream);
  void add_current(std::shared_ptr<TiedStream> stream);  // as `enter`, with no scope to leave
  // Ties a stream of a worker thread, to which this operator or thread handed work at that time.
  void add_for_worker(std::shared_ptr<TiedStream> stream, uint64_t handed_at, bool is_current);
  std::vector<std::shared_ptr<TiedStream>> current_streams();
  void leave(const TiedStream& stream);
  void record_events();  // those that frees in a tick have put off until its end

  bool is_empty() const { return is_empty_.load(std::memory_order_acquire); }
  // Appends the ties that apply to a block that was born at that time. All of an operator's ties
  // apply, even unused ones. Returns false if a stream that was used since then has ended with no
  // event.
  bool list_since(uint64_t born, std::vector<Tie>& ties);
  bool has_a_stream_that_was_never_current();

  std::atomic<bool> thread_has_ended{false};

 private:
  Tie& tie_for(std::shared_ptr<TiedStream> stream);
  Tie& tie_as_current(std::shared_ptr<TiedStream> stream);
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
  // `is_reported` says that the stream's destruction will be reported, or will never come.
  CurrentStream(void* handle, int device, bool is_reported, std::optional<bool> blocking);
  CurrentStream(const CurrentStream&) = delete;
  ~CurrentStream();
  const TiedStream* stream() const { return stream_.get(); }

 private:
  std::shared_ptr<TiedStream> stream_;  // null if it needs no tie
  std::shared_ptr<StreamTies> ties_;
  const uint64_t number_ = ++tick_clock;
};

// Work that a tick or a thread hands to another thread. The streams that the worker makes or makes
// current meanwhile are tied to that caller, for the blocks that were live at the time.
struct HandedWork {
  static std::optional<HandedWork> from_the_caller();
  // Call it on the worker thread. The work lasts until `end`, or until the same caller hands over
  // more.
  void begin() const;
  static void end();

  std::shared_ptr<StreamTies> callers_ties;
  uint64_t handed_at;
};

// Ties a new stream to the ticking operator, or to whoever handed this thread its work.
void tie_made_stream(const std::shared_ptr<TiedStream>& stream);

// Set during a garbage collection, when a thread frees blocks that it has never seen.
inline thread_local bool is_collecting_garbage = false;

// PyTorch's current stream belongs to the thread. It lasts until it is replaced, even into other
// operators' ticks.
void set_lasting_stream(void* handle, int device, bool is_reported, std::optional<bool> blocking);
void tie_lasting_streams(StreamTies& ties);

void* current_stream();  // that of this thread's innermost CurrentStream, or null
// Changes whenever this thread's current stream does. No two threads have the same value.
uint64_t last_stream_switch();

}  // namespace holopool
