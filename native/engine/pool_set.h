// The pools of one heap, by device and kind, and all that concerns them together: the cap that they
// share, and their figures. The heap's lock guards it.
#pragma once

#include <map>

#include "pool.h"
#include "request.h"

namespace holopool {

class PoolSet {
 public:
  explicit PoolSet(const HeapConfig& config) : config_(config) {}
  ~PoolSet();
  void rebuild();  // from the config, once no memory is out
  void leave_shared_cap();

  int device() const { return config_.device ? *config_.device : cuda::current_device(); }
  Pool& for_kind(std::optional<Kind> kind, uint64_t arena = 0);
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }
  Block* block_at(uintptr_t address) const;
  // The live blocks that an inspector has placed, by each of their addresses.
  struct Placed {
    Block* block;
    Placement at;
  };
  std::map<uintptr_t, Placed> placed;
  [[gnu::noinline]] const Placed* placed_around(uintptr_t address) const;
  Block* live_block_around(uintptr_t address) const;

  // Those whose memory counts against the cap that leaves it the least room, itself too.
  const std::vector<Pool*>& rivals_of(const Pool& pool) const;
  // Takes room under that cap from them.
  Block* take_from_others(Pool& pool, const Need& need, HeapLock& lock, Shortage& shortage);
  bool pending_work_would_serve(Pool& pool, const Need& need, Shortage shortage) const;
  size_t largest_possible(Pool& pool, bool direct = false) const;
  bool is_available(Pool& pool, size_t size, bool in_several_blocks) const;
  [[gnu::noinline]] Exhausted exhausted(Pool& pool, size_t size, Shortage shortage, double waited);

  // Starts what the pending blocks that could serve it need. False if a capture forbids that.
  bool hasten(Pool& pool);
  // Raises the cap that is in that request's way, if the config allows it.
  [[gnu::noinline]] bool lift(Pool& pool, size_t size);

  [[gnu::noinline]] void finish_releases(HeapLock& lock);
  void finish_releases_in_background();
  // Lets go of its CUDA objects, once it has no memory.
  void close_if_empty();

  // One entry for each kind, over all devices. `thorough` walks every block, and asks CUDA.
  Snapshot snapshot(bool thorough);
  size_t sum_of(Kind kind, Gauge Counts::* gauge) const;
  void reset_peaks();

  Totals totals;

 private:
  struct Device {
    Device(int number, uint64_t arena) : number(number), arena(arena), ordering(number) {}
    const int number;
    const uint64_t arena;
    Ordering ordering;
    std::array<std::unique_ptr<Pool>, kKinds> by_kind;
  };
  [[gnu::noinline]] Device& on_device(int number, uint64_t arena);

  const HeapConfig& config_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<Pool*> all_;
};

}  // namespace holopool
