// The short cut for temporaries in system memory, which NumPy code frees and asks for again many
// times in each frame. It keeps that pair about as cheap as it is with malloc.
//
// Such a free is only noted here, and the ledger still counts the block as live. An equal request
// gets the block again with almost no bookkeeping. Whoever takes the heap's lock for anything else
// first finishes the noted frees (see DeferredWork in gil.h). So nobody sees a figure that is out
// of date, and whatever allowed the first deferral still holds at the later ones.
//
// A heap takes the short cut only while it has no listener (see listeners.h).
#pragma once

#include <array>

#include "parts.h"

namespace holopool {

class RecentFrees {
 public:
  // Notes the free of a block that is not yet listed here. Returns false if the free must take the
  // full path.
  bool defer_free(Block& block, const HeapParts& parts) {
    return block.subheap->config.kind == Kind::system && parts.listeners.empty() &&
           add(block, parts.lifecycle);
  }
  // Returns a block whose free was noted after an equal request, or null.
  Block* take(const Request& request, HeapParts& parts);
  // Notes the free of a block that came from `take`. Returns false for any other address.
  bool free_again(uintptr_t address, Lease lease);

  // Calls `retire` for each block whose free was only noted, and empties the list.
  template <typename Retire>
  void finish(Retire retire) {
    for (size_t at = 0, count = std::exchange(count_, 0); at < count; ++at) {
      Block& block = *blocks_[at];
      if (block.owners) continue;
      const int64_t freed_at = block.idle_since;
      retire(block);
      INVARIANT(block.state == State::ready);
      block.idle_since = freed_at;
    }
  }

 private:
  [[gnu::noinline]] bool add(Block& block, const Lifecycle& lifecycle);

  std::array<Block*, 8> blocks_{};  // those with no owner have been freed
  size_t count_ = 0;
};

}  // namespace holopool
