// The events and fences that a block's next user has to wait for, on one device.
//
// reuse.h decides what a freed block must wait for, and this class carries that out. A mark is an
// event on one stream that used the block. A fence is an event on the legacy stream, which comes
// after the work on all blocking streams, and so covers readers that we do not know. The heap's
// lock guards this class, apart from its static functions.
//
// A line of the engine that ends in a "step" comment is one that safety depends on. `make mutate`
// removes each in turn, and a test must fail.
#pragma once

#include <deque>
#include <future>
#include <set>
#include <vector>

#include "tick_end.h"

namespace holopool {

// Ways to wait for all work on a device.
enum class DeviceWait {
  synchronize,   // invalidates an unreported capture on a non-blocking stream
  as_free,       // by a cudaFree, which leaves captures alone, or else by a synchronise
  only_as_free,  // by a cudaFree, or not at all
};

class Ordering {
 public:
  explicit Ordering(int device) : device_(device) {}
  Ordering(const Ordering&) = delete;
  ~Ordering() { close(); }
  // Destroys its events, once no block refers to one.
  void close() noexcept;

  // A capturing stream gets an id of our own. If the operator `asked` knows the stream already,
  // CUDA is asked only whether the stream is capturing.
  static Stream identify_unless_capturing(void* handle, int device, Operator* asked = nullptr);
  static Stream identify(void* handle, int device);  // refuses a stream that is capturing
  [[noreturn]] static void refuse_capturing_stream();
  // As `identify_unless_capturing`, and also records the late marks that wait for this stream.
  Stream identify_and_catch_up(void* handle, int device) {
    const Stream stream = identify_unless_capturing(handle, device);
    record_late_marks(stream);
    return stream;
  }

  // Marks where the stream's work on the block ends. The handle is not used again afterwards. Where
  // no event can be recorded, this falls back on something slower that is still safe. Returns
  // whether the stream is capturing.
  bool mark(Block& block, const Stream& stream, bool just_identified = false) noexcept;

  // The block's reuse will wait for the end of an operator's tick.
  [[gnu::noinline]] void mark(Block& block, std::shared_ptr<TickEnd> end) noexcept;
  // Records the tick ends that blocks wait for, although their ticks are not over. Returns whether
  // there were any.
  [[gnu::noinline]] bool end_ticks_early();

  // Adds a late mark. A capturing stream takes no event, and may be destroyed before we hear of it
  // again. So the mark has no event until the stream is next named, or until the whole device has
  // been waited for.
  [[gnu::noinline]] void mark_later(Block& block, uint64_t stream_id, int device);
  void record_late_marks(const Stream& stream) noexcept {
    if (!late_marks_.empty()) record_late_marks_slowly(stream);
  }
  // Starts that wait for the device, on a thread of its own. `poll` finds out when it is over.
  void settle_late_marks();
  // Whether so many blocks have late marks that a subheap would grow far for lack of them.
  bool has_many_late_marks() const { return late_marks_.size() >= 4; }

  // The block's reuse will wait for the next fence.
  void require_fence(Block& block, size_t subheap_limit) noexcept;
  bool fence_due() const { return fence_due_; }
  // Records the fence if any block needs it. Returns false while a capture forbids that.
  [[gnu::noinline]] bool raise_fence();
  bool fence_was_put_off() const { return fence_was_put_off_; }
  static inline std::atomic<bool> any_fence_was_put_off{false};
  // Records every event and fence that pending blocks still lack. Returns false while a capture
  // forbids that.
  bool hasten() { return hasten_marks() & raise_fence(); }
  bool hasten_marks();
  size_t fences_raised() const { return raised_; }
  bool fenced(const Block& block) const { return block.fence <= raised_; }
  // Whether the block waits only for the fence of the current batch. A batch stays current until
  // the next one has a block, since its fence is seldom over at once.
  bool awaits_only_this_batchs_fence(Block& block) {
    const bool is_in_batch = block.fence == raised_ + (unfenced_blocks_ > 0);
    return is_in_batch && block.fence > passed_ && (block.marks.empty() || marks_finished(block));
  }
  // Whether the block ought to be finished by now: it needs no fence, or one older than the latest.
  bool overdue(const Block& block) const { return block.fence < raised_ || block.fence <= passed_; }

  // Asks CUDA which fences have passed.
  void poll();
  // Asks CUDA about the block's marks, and drops those that have finished. Its fence is judged as
  // of the last `poll`.
  bool finished(Block& block) {
    return block.fence <= passed_ && (block.marks.empty() || marks_finished(block));
  }
  bool known_finished(const Block& block) const {
    return block.fence <= passed_ && block.marks.empty();
  }
  // Whether all the block's marks have events, so that a stream can be made to wait for them. A
  // tick end on `for_stream` itself needs no event.
  static bool has_events(const Block& block, const Stream* for_stream = nullptr);
  // The one stream that needs no wait to reuse the block, or 0.
  uint64_t lane_of(const Block& block) const;

  // Later work on the stream runs after the block's marks and its fence, which must be raised.
  void make_wait(const Stream& stream, const Block& block);
  // As `make_wait`, for a block that a new request takes. Its marks then belong to that request's
  // stream.
  void hand_over(Block& block, const Stream& stream);
  // Later work on the stream runs after the work so far on the other.
  void make_follow(const Stream& stream, const Stream& other);

  // Drops all that the block awaits on a device, after a wait for that whole device.
  void clear(Block& block, int device);
  // Returns false if the wait failed, or if it would invalidate a capture that we can know of.
  [[gnu::noinline]] static bool wait_for_device(int device, DeviceWait how) noexcept;
  // Calls `wait_for_device` for each device, on a thread of its own.
  static std::future<bool> wait_in_background(std::set<int> devices, DeviceWait how);

 private:
  struct Fence {
    uint64_t number;
    void* event;
  };

  [[gnu::noinline]] void record_late_marks_slowly(const Stream& stream) noexcept;
  [[gnu::noinline]] void poll_late_marks();
  bool marks_finished(Block& block);
  [[gnu::noinline]] void drop_finished_marks(Block& block);
  void record(Block& block, const Stream& stream);
  void forget_recorded_ends();
  template <typename Covered>
  void drop_marks(Block& block, Covered covered);
  void* take_event(int device);
  [[gnu::noinline]] void* create_event(int device);
  void recycle(const Mark& mark);

  const int device_;
  std::vector<std::vector<void*>> spare_events_;  // by device
  std::vector<std::pair<void*, int>> all_events_;
  std::vector<Block*> late_marks_;  // lists a block once for each of its late marks
  std::vector<std::weak_ptr<TickEnd>> open_ends_;
  std::future<bool> devices_waited_for_;
  std::deque<Fence> fences_;
  uint64_t raised_ = 0, passed_ = 0;
  size_t unfenced_blocks_ = 0, unfenced_bytes_ = 0;
  bool fence_due_ = false, fence_was_put_off_ = false;
};

}  // namespace holopool
