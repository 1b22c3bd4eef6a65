// The blocks that the app has dropped, but that a CUDA graph may still use (see ordering/graphs.h).
// A parked block counts as in use until its graphs have ended. Meanwhile only the capture that
// freed it can have it again. The heap's lock guards this class.
#pragma once

#include "engine/fit/subheap.h"
#include "engine/ordering/graphs.h"

namespace holopool {

struct HeapParts;

class ParkedBlocks {
 public:
  // Returns false if the block's graphs have all ended. Otherwise each of them will call the heap's
  // `release_blocks_of_ended_graphs` when it ends.
  [[gnu::noinline]] bool park(Block& block, Heap& heap);
  std::vector<Block*> take_those_of_ended_graphs();

  // Takes a block of this size that the capturing stream has freed, if there is one.
  Block* take_temporary(const Subheap& subheap, size_t size, const RequestCapture& capture);

  // Whether a request that has waited so many seconds should go on waiting for a graph to end. This
  // covers every heap under the same shared cap.
  static bool are_worth_waiting_for(HeapParts& parts, const Subheap& subheap, double waited,
                                    WaitPolicy policy);

 private:
  std::vector<Block*> blocks_;
  bool were_awaited_ = false;  // a request has waited in vain since the last block was parked
};

}  // namespace holopool
