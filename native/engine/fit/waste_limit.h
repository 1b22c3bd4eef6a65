// How far a subheap's slabs may exceed the most that it has ever needed.
//
// When sizes change, idle slabs of the old size lie beside new ones. Past a small margin, a request
// should borrow a part of an idle slab, or else trade idle slabs for its own. Borrowing can pin a
// large slab under a small block, while trading makes system calls. So a subheap starts by trading
// where borrowing is risky. If it goes on trading though its need has not risen, its sizes must be
// taking turns: it then borrows freely, and its margin widens until the trading has stopped. The
// heap's lock guards this class.
#pragma once

#include <algorithm>

#include "engine/sources/source.h"

namespace holopool {

class WasteLimit {
 public:
  // A source whose frees wait for the device gets the widest margin, since its trades cost most.
  // A CUDA pool goes on trading for longest, since its trades cost least.
  explicit WasteLimit(SourceType type)
      : first_share_(release_waits(type) ? 16 : 32), patience_(remaps(type) ? 4 : 1) {}

  // `bytes` is what the subheap has to hold, counting the request at hand.
  void note_need(size_t bytes) {
    has_just_risen_ = bytes > needed_;
    needed_ = std::max(needed_, bytes);
    if (needed_ <= need_when_counted_ + need_when_counted_ / 8) return;
    need_when_counted_ = needed_;
    traded_ = 0;
  }
  void note_trade(size_t bytes) { traded_ += has_just_risen_ ? 0 : bytes; }

  size_t needed() const { return needed_; }
  // Beyond this many bytes in slabs, it is better to borrow than to grow.
  size_t before_borrowing() const { return needed_ + std::max(kLeastMargin, needed_ / 32); }
  // Beyond this many, slabs that are a little too small go back before the subheap grows.
  size_t first_limit() const {
    return needed_ + std::max(kLeastMargin / 2, needed_ / first_share_);
  }
  // The same, for slabs that are far too small.
  size_t wide_limit() const { return needed_ + wide_margin(); }
  // The same, for slabs that are too large. Trades of those could go on for ever.
  size_t widened_limit() const {
    const size_t doublings = std::min<size_t>(turnovers() / 2, 16);
    return needed_ + (std::min(wide_margin(), size_t{1} << 44) << doublings);
  }
  bool sizes_take_turns() const { return turnovers() > 0; }

 private:
  static constexpr size_t kLeastMargin = 2 << 20;
  size_t wide_margin() const { return needed_ / 5 + 2 * kLeastMargin; }
  // How often all of the memory has been traded since the need last rose.
  size_t turnovers() const { return traded_ / std::max(needed_, kLeastMargin) / patience_; }

  const size_t first_share_, patience_;
  size_t needed_ = 0, need_when_counted_ = 0, traded_ = 0;
  bool has_just_risen_ = false;
};

}  // namespace holopool
