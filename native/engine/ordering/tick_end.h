// An event for every freed block would cost a CUDA call for each. Instead, one event at the end of
// an operator's tick serves all the blocks that the tick used, in every heap. This file has that
// event, and the stream that it is recorded on. Any thread may call both classes.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/block.h"

namespace holopool {

// A logical clock. It counts the starts and ends of ticks, and their events, so that any two can be
// put in order.
inline std::atomic<uint64_t> tick_clock{1};

class OperatorStream;

// A tick end is open until its event is recorded: as a rule when the tick ends, but sooner if a
// request needs it. So it comes after all the work that was queued while it was open.
class TickEnd {
 public:
  explicit TickEnd(std::shared_ptr<OperatorStream> on) : on(std::move(on)) {}
  static std::shared_ptr<TickEnd> of_no_work(std::shared_ptr<OperatorStream> on);
  ~TickEnd();

  uint64_t time() const { return time_; }  // on the tick clock; UINT64_MAX while it is open
  bool open() const { return time_ == UINT64_MAX; }
  void* event() const { return open() || finished_ ? nullptr : event_; }
  bool finished();

  const std::shared_ptr<OperatorStream> on;

 private:
  friend OperatorStream;
  void* event_ = nullptr;
  std::atomic<uint64_t> time_{UINT64_MAX};
  std::atomic<bool> finished_{false};
};

class OperatorStream : public std::enable_shared_from_this<OperatorStream> {
 public:
  // The stream must not be capturing.
  static std::shared_ptr<OperatorStream> adopt(void* handle, int device);
  // Makes a blocking stream that has no work. An event on it comes after the legacy stream's work,
  // but unlike a fence it holds up no other stream.
  static std::shared_ptr<OperatorStream> follow_legacy(int device);
  enum class Owner { framework, library, engine };
  OperatorStream(const Stream& stream, bool blocking, Owner owner)
      : stream(stream), blocking(blocking), owner(owner) {}
  ~OperatorStream();

  std::shared_ptr<TickEnd> next_end();  // null once the stream has died
  // Records the next end, if any block holds it. Returns false while the stream is capturing.
  bool record() noexcept;
  // Call it before the stream is destroyed. The handle is not used again afterwards.
  void note_destroyed() noexcept;

  const Stream stream;
  const bool blocking;
  const Owner owner;
  std::atomic<uint32_t> tied_to{0};  // the label of the last operator to be tied to it
  // True while the stream is alive and its end will be reported, so that its handle cannot mean
  // another stream.
  std::atomic<bool> destruction_is_reported{false};
  std::atomic<bool> left_capturing{false};  // the last tick on this stream ended during a capture

 private:
  friend TickEnd;
  bool record(TickEnd& end);
  void wait_in_place_of(TickEnd& end);

  std::mutex mutex_, spare_mutex_;
  std::weak_ptr<TickEnd> next_;
  bool dead_ = false;
  std::vector<void*> spare_events_;
};

}  // namespace holopool
