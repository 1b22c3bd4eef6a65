// The streams that live blocks name. Using the handle of a destroyed stream can crash the process.
// So the heap uses a named stream's handle only while it is listed here, with a reference that
// keeps it alive, or until the stream's end is reported. The heap's lock guards this class.
#pragma once

#include <utility>

#include "engine/block.h"
#include "engine/gil.h"
#include "errors.h"

namespace holopool {

class StreamsInUse {
 public:
  // Takes over `keepalive`.
  void add(Block& block, const Stream& stream, void* keepalive) {
    for (StreamUse& use : block.uses) {
      const bool is_known_by_handle = stream.was_capturing() && use.stream.handle == stream.handle;
      if (use.stream.id != stream.id && !is_known_by_handle) continue;
      if (!use.keepalive) std::swap(use.keepalive, keepalive);
      if (keepalive) interpreter.drop(keepalive);
      return;
    }
    if (block.uses.empty()) {
      block.named_at = blocks_.size();
      blocks_.push_back(&block);
    }
    block.uses.push_back({stream, keepalive});
  }

  bool names(void* handle) const {
    for (const Block* block : blocks_)
      for (const StreamUse& use : block->uses)
        if (use.stream.handle == handle) return true;
    return false;
  }

  // Ends each use for which `ends(block, use)` is true. That call is the last that may use the
  // stream's handle.
  template <typename Ends>
  void end_where(Block& block, Ends ends) {
    if (block.uses.empty()) return;
    for (size_t at = block.uses.size(); at--;) {
      if (!ends(block, block.uses[at])) continue;
      if (block.uses[at].keepalive) interpreter.drop(block.uses[at].keepalive);
      block.uses.erase(block.uses.begin() + at);
    }
    if (!block.uses.empty()) return;
    INVARIANT(blocks_[block.named_at] == &block);
    (blocks_[block.named_at] = blocks_.back())->named_at = block.named_at;
    blocks_.pop_back();
  }
  template <typename Ends>
  void end_where(Ends ends) {
    for (size_t at = blocks_.size(); at--;) end_where(*blocks_[at], ends);
  }

 private:
  std::vector<Block*> blocks_;
};

}  // namespace holopool
