// Under the sanitizer, a block's own address has no memory behind it, and the app gets guarded
// memory from the inspector instead (see inspector.h). This class gets and returns that memory, and
// maps the addresses that the app knows back to their blocks. The heap's lock guards it.
#pragma once

#include <exception>
#include <map>

#include "engine/fit/subheap.h"
#include "inspector.h"

namespace holopool {

// The source that the subheap would use if it had no inspector.
SourceOptions real_source_of(const Subheap& subheap);

class Placements {
 public:
  // Both release the lock while the inspector works. `place` sets `block.placed`, unless there is
  // no memory or the inspector fails. It returns the inspector's error, if there was one.
  std::exception_ptr place(Block& block, std::shared_ptr<Inspector> inspector, HeapLock& lock);
  [[gnu::noinline]] void release(Block& block, const std::shared_ptr<Inspector>& inspector,
                                 HeapLock& lock) noexcept;

  [[gnu::noinline]] Block* block_at(uintptr_t address) const;
  [[gnu::noinline]] Block* block_around(uintptr_t address) const;
  const Placement& of(const Block& block) const { return by_address_.at(block.placed).at; }

 private:
  struct PlacedBlock {
    Block* block;
    Placement at;
  };
  std::map<uintptr_t, PlacedBlock> by_address_;  // by both the host's and the device's address
};

}  // namespace holopool
