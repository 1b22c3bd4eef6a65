// The pools of one heap, by device and kind, and all that concerns them together: the cap that they
// share, and their figures. The heap's lock guards it.
#pragma once

#include <map>

#include "engine/request.h"
#include "subheap.h"

namespace holopool {

class SubheapSet {
 public:
  explicit SubheapSet(const HeapConfig& config) : config_(config) {}
  ~SubheapSet();
  void rebuild();  // from the config, once no memory is out
  void leave_shared_cap();

  int device() const { return config_.device ? *config_.device : cuda::current_device(); }
  Subheap& for_kind(std::optional<Kind> kind, uint64_t arena = 0);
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
  const std::vector<Subheap*>& rivals_of(const Subheap& subheap) const;
  // Takes room under that cap from them.
  Block* take_from_others(Subheap& subheap, const Need& need, HeapLock& lock, Shortage& shortage);
  bool pending_work_would_serve(Subheap& subheap, const Need& need, Shortage shortage) const;
  size_t largest_possible(Subheap& subheap, bool direct = false) const;
  bool is_available(Subheap& subheap, size_t size, bool in_several_blocks) const;
  [[gnu::noinline]] Exhausted exhausted(Subheap& subheap, size_t size, Shortage shortage,
                                        double waited);

  // Starts what the pending blocks that could serve it need. False if a capture forbids that.
  bool hasten(Subheap& subheap);
  // Raises the cap that is in that request's way, if the config allows it.
  [[gnu::noinline]] bool raise_cap(Subheap& subheap, size_t size);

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
    std::array<std::unique_ptr<Subheap>, kKinds> by_kind;
  };
  [[gnu::noinline]] Device& on_device(int number, uint64_t arena);

  const HeapConfig& config_;
  std::vector<std::unique_ptr<Device>> devices_;
  std::vector<Subheap*> all_;
};

}  // namespace holopool
