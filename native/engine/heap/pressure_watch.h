// Tells the app when its memory in use rises past an alarm level. An app that stays near the level
// must not be called for every frame, so the watch calls once, and then not again until use has
// fallen below every level. The heap's lock guards it.
#pragma once

#include <array>
#include <functional>
#include <utility>

#include "engine/ledger/ledger.h"
#include "listeners.h"

namespace holopool {

// Every Pool has a watch, so it listens for frees only while use is over a level. Below the levels
// it misses nothing, since the short cut for temporaries never raises the bytes in use.
class PressureWatch : private Listener {
 public:
  using Alarms = std::array<size_t, kKinds + 1>;  // bytes in use, for each kind and then in all

  PressureWatch(const Ledger& ledger, Listeners& listeners)
      : ledger_(ledger), listeners_(listeners) {}

  void watch(const Alarms& alarms, std::function<void()> callback) {
    alarms_ = alarms;
    callback_ = std::move(callback);
    listen_while_over();
  }

  // Returns the callback if it is due. Call that after releasing the lock, since it runs Python.
  std::function<void()> after_allocation() {
    if (!callback_ || has_called_ || !is_over()) return nullptr;
    has_called_ = true;
    listeners_.set(*this, true);
    return callback_;
  }

 private:
  void room_made() override { listen_while_over(); }

  void listen_while_over() {
    const bool over = is_over();
    has_called_ &= over;
    listeners_.set(*this, over);
  }

  bool is_over() const {
    for (const auto& account : ledger_.accounts())
      if (account->in_use.now >= alarms_[size_t(account->kind)]) return true;
    return ledger_.totals().in_use.now >= alarms_[kKinds];
  }

  const Ledger& ledger_;
  Listeners& listeners_;
  Alarms alarms_{};
  std::function<void()> callback_;
  bool has_called_ = false;
};

}  // namespace holopool
