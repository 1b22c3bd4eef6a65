// A stream that operators use, and the events that end their ticks on it. One such event
// serves every block of every heap. Any thread may call both classes.
#pragma once

#include <atomic>
#include <memory>
#include <mutex>
#include <vector>

#include "engine/block.h"

namespace holopool {

// Counts the starts and ends of ticks, and their events, so that any two can be put in order.
inline std::atomic<uint64_t> tick_clock{1};

class OperatorStream;

// It is open until its event is recorded: as a rule when a tick ends, but sooner if a request needs
// it. So it comes after all that was queued while it was open.
class TickEnd {
 public:
  explicit TickEnd(std::shared_ptr<OperatorStream> on) : on(std::move(on)) {}
  static std::shared_ptr<TickEnd> of_no_work(std::shared_ptr<OperatorStream> on);
  ~TickEnd();

  uint64_t time() const { return time_; }  // later than any other, while it is open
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
  // A blocking stream with no work. Its events follow the legacy stream's, and are no barrier.
  static std::shared_ptr<OperatorStream> follow_legacy(int device);
  enum class Owner { framework, library, engine };
  OperatorStream(const Stream& stream, bool blocking, Owner owner)
      : stream(stream), blocking(blocking), owner(owner) {}
  ~OperatorStream();

  std::shared_ptr<TickEnd> next_end();  // null once the stream has died
  // Records that, if anyone holds it. False while the stream is capturing.
  bool record() noexcept;
  // The last touch of the handle.
  void die() noexcept;

  const Stream stream;
  const bool blocking;
  const Owner owner;
  std::atomic<uint32_t> tied_to{0};  // the label of the last operator to be tied to it
  std::atomic<bool> will_say_when_it_dies{false};  // and has not yet, so its handle is its own
  std::atomic<bool> left_capturing{false};         // by the last tick on it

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
