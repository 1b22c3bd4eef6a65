// The subheaps of one heap, by device and kind. They share the heap's cap, so whether one of them
// can serve a request may depend on the idle memory of the others. This class answers such
// questions, and explains a failure. The heap's lock guards it.
#pragma once

#include "engine/request.h"
#include "subheap.h"

namespace holopool {

class SubheapSet {
 public:
  SubheapSet(const HeapConfig& config, Ledger& ledger) : config_(config), ledger_(ledger) {}
  ~SubheapSet();
  void rebuild();           // from the config, while no memory is reserved
  void apply_new_limits();  // from the config, while memory may be in use
  void leave_shared_cap();

  int device() const { return config_.device ? *config_.device : cuda::current_device(); }
  Subheap& for_kind(std::optional<Kind> kind);
  const std::vector<Subheap*>& all() const { return all_; }
  auto begin() const { return all_.begin(); }
  auto end() const { return all_.end(); }
  Block* block_at(uintptr_t address) const;
  Block* block_around(uintptr_t address) const;

  // A subheap's rivals count against the total cap that leaves it the least room. The list includes
  // the subheap itself.
  const std::vector<Subheap*>& rivals_of(const Subheap& subheap) const;
  // Takes room from the rivals, and tries the subheap again.
  Block* take_from_rivals(Subheap& subheap, const BlockNeed& need, HeapLock& lock,
                          Shortage& shortage);
  bool pending_work_would_serve(Subheap& subheap, const BlockNeed& need, Shortage shortage) const;
  size_t largest_possible(Subheap& subheap, bool direct = false) const;
  bool is_available(Subheap& subheap, size_t size, bool in_several_blocks) const;
  [[gnu::noinline]] Exhausted exhausted(Subheap& subheap, size_t size, Shortage shortage,
                                        double waited);

  // Records the events and fences that the subheap's and its rivals' pending blocks still lack.
  // Returns false if a capture forbids that.
  bool hasten(Subheap& subheap);
  // Raises the cap that is in the way of a request of this size, if the config allows that.
  [[gnu::noinline]] bool raise_cap(Subheap& subheap, size_t size);

  [[gnu::noinline]] void finish_releases(HeapLock& lock);
  void finish_releases_in_background();
  // Destroys the subheaps' streams and events, if no memory is reserved.
  void close_if_empty();

  // One entry for each kind, over all devices. `thorough` walks every block, and asks CUDA.
  Snapshot snapshot(bool thorough);

  TotalCap cap;

 private:
  // One subheap of each kind, on one device.
  struct Group {
    explicit Group(int device) : device(device), ordering(device) {}
    const int device;
    Ordering ordering;
    std::array<std::unique_ptr<Subheap>, kKinds> by_kind;
  };
  [[gnu::noinline]] Group& group_for(int device);

  const HeapConfig& config_;
  Ledger& ledger_;
  std::vector<std::unique_ptr<Group>> groups_;
  std::vector<Subheap*> all_;
};

}  // namespace holopool
