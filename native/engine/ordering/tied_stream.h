// A stream that an app's own code uses, and the list of those that are alive.
//
// The app may destroy such a stream before the blocks that it used are freed. So the stream's end
// is reported to us, and we record one last event that stands for all its work. ties.h says who is
// tied to each stream. Any thread may call this class, even under a heap's lock.
#pragma once

#include <optional>

#include "tick_end.h"

namespace holopool {

// The stream's handle is safe to use until `end` is called for it.
class TiedStream {
 public:
  // Lists a stream whose destruction will be reported. CUDA is asked if `blocking` is not given.
  static std::shared_ptr<TiedStream> add(void* handle, int device, std::optional<bool> blocking);
  static void add(std::shared_ptr<OperatorStream> from_the_framework);
  // Lists a stream whose destruction may not be reported. Unless it is added too, it counts as
  // destroyed once the last borrower has given it back.
  static std::shared_ptr<TiedStream> borrow(void* handle, int device,
                                            std::optional<bool> blocking = {});
  void give_back(bool is_alive = true) noexcept;
  static std::shared_ptr<TiedStream> per_thread();
  static std::shared_ptr<TiedStream> find(void* handle);
  static void end(void* handle) noexcept;  // just before the stream is destroyed

  // Says which kinds of stream a heap will want events on. No others get a last event.
  static void want_events(bool on_blocking_streams);

  explicit TiedStream(std::shared_ptr<OperatorStream> events, bool is_capturing = false)
      : events(std::move(events)), was_first_seen_capturing_(is_capturing) {}
  void* handle() const { return events->stream.handle; }
  bool has_ended() const { return has_ended_; }

  // Returns a tick end that comes after all the stream's work so far, or null if the stream ended
  // with no event. Unless `at_once` is set, the event is recorded by a later call of `record`, and
  // so serves many blocks.
  std::shared_ptr<TickEnd> end_of_work(bool at_once);
  void record() noexcept;
  // A capturing stream takes no event, so one from before its capture stands in.
  void before_capture(bool a_block_names_it) noexcept;
  void after_capture();
  std::shared_ptr<TickEnd> end_before_capture();
  std::shared_ptr<Graph> graph();  // the graph that the stream is capturing, or null

  enum class Outcome { may_have_work, finished, ended_with_no_event };
  Outcome outcome();

  const std::shared_ptr<OperatorStream> events;

 private:
  bool wants_events() const;
  void record_last_event(bool is_alive = true) noexcept;
  std::shared_ptr<TickEnd> end_of_work_locked(bool at_once);

  std::mutex mutex_;
  std::shared_ptr<TickEnd> before_capture_, last_;
  // The stream has been capturing ever since we first saw it, so nobody who is tied to it has
  // queued any work.
  bool was_first_seen_capturing_;
  std::atomic<bool> has_ended_{false};
  size_t borrowers_ = 0;  // the list of streams guards these two
  bool is_only_borrowed_ = false;
};

}  // namespace holopool
