// Tells a heap's optional features about each allocation and free.
//
// A heap has a short cut for temporaries (recent_frees.h) that skips most of its steps, and a
// feature that missed those requests would be silently wrong. So the list of listeners is also the
// short cut's switch: a heap takes the short cut only while the list is empty. Joining the list is
// how a feature gets its events, so no feature can forget to turn the short cut off.
#pragma once

#include <algorithm>
#include <vector>

#include "engine/request.h"

namespace holopool {

// The heap calls these with its lock held, and they must not release it. A plain Listener ignores
// every event, and serves a setting that only needs each request to take the full path.
class Listener {
 public:
  virtual ~Listener() = default;
  virtual void allocated(Allocation&) {}
  // The ledger has counted the free, and the block is not yet back in its subheap.
  virtual void freed(const Block&) {}
  // A freed block is back in its subheap, where another request could take it.
  virtual void room_made() {}
};

class Listeners {
 public:
  bool empty() const { return all_.empty(); }

  // Adds or removes a listener. A listener may remove itself during an event.
  [[gnu::noinline]] void set(Listener& listener, bool listens) {
    const auto found = std::find(all_.begin(), all_.end(), &listener);
    if (listens && found == all_.end()) all_.push_back(&listener);
    if (!listens && found != all_.end()) all_.erase(found);
  }

  template <typename Event, typename... Arguments>
  void tell(Event event, Arguments&... arguments) {
    for (size_t at = all_.size(); at--;) (all_[at]->*event)(arguments...);
  }

 private:
  std::vector<Listener*> all_;
};

}  // namespace holopool
