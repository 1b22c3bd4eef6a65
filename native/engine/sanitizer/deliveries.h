// Follows one buffer through a pipeline, to say who could still read it when an operator writes it.
//
// A *delivery* is a part of the buffer on its way to one receiver, or with that receiver. A
// *journey* is all the deliveries that follow from one send by the buffer's source, through any
// operators that pass it on. A source that refills its buffer begins a new journey with each send.
// The sanitizer's mutex guards this class.
#pragma once

#include <memory>
#include <optional>

#include "findings.h"
#include "flows.h"
#include "unwritten.h"

namespace holopool::sanitizer {

struct Journey {
  uint64_t number;
  uint32_t source;
};

// How a Python operator got a buffer. It is empty for one in C++.
struct Receipt {
  // It lasts as long as the receiver has its tensor, or an array made from that.
  std::weak_ptr<void> of_its_tensor;
  // Or else the message was a Python object that the sender and all receivers have in common.
  bool is_a_shared_object = false;
};

struct Delivery {
  // `guessed` is for a buffer that a C++ operator made, and that we did not see in a message.
  enum class State { guessed, queued, taken };

  Layout part;
  Journey journey;
  uint32_t sender, receiver;
  State state;
  // Once the source has sent this many messages, the queues cannot have let it tick again before
  // the receiver had finished.
  uint64_t safe_after;
  Receipt receipt{};
  bool may_overlap = false;  // its receiver can tick at the same time as its sender
  // A write while it was queued. That is a bug only if the message arrives.
  std::optional<Finding> if_it_arrives{};
};

// A receiver that a write may harm.
struct Risk {
  Delivery* delivery;  // valid until the next change to the deliveries
  Finding::Bug bug;
  Finding::Reader why;
  bool has_its_own_tensor;  // for `holds`: one that no message of its own keeps alive
};

// By source, the latest `safe_after` of the messages that one tick received.
using SafeAfter = std::map<uint32_t, uint64_t>;

class Deliveries {
 public:
  struct Send {
    Layout part;
    std::vector<Link> links;
  };

  // All that one tick sent of this buffer. Call it once the sender's messages have been counted.
  void sent(uint32_t sender, const std::vector<Send>& sends, Delivery::State state, Flows& flows);
  // Returns the finding that the arrival proves, if any.
  std::optional<Finding> received(uint32_t receiver, Span span, const Receipt& receipt,
                                  SafeAfter& safe_after);
  void take_guesses(uint32_t receiver);  // as a C++ operator's tick begins

  // A receiver that keeps a frame into a later tick is at work on it for as long as on that tick's
  // message. The first lists those that it may have kept. The second is for the end of the tick.
  std::vector<Risk> perhaps_kept_by(uint32_t receiver);
  void note_kept(uint32_t receiver, uint64_t journey, bool was_kept, const SafeAfter& safe_after);

  std::vector<Risk> risks_of_a_write_by(uint32_t writer, Flows& flows);
  bool was_sent_by(uint32_t label) const;
  bool was_sent_to(uint32_t label) const;
  bool was_sent_again() const { return journeys_ > 1; }

 private:
  const Delivery* latest_taken_by(uint32_t receiver, Span overlapping) const;
  bool has_sent(uint32_t sender, const Journey& journey) const;
  bool has_its_own_tensor(const Delivery& delivery) const;
  void forget_what_is_over(const std::vector<Send>& sends, Flows& flows);

  std::vector<Delivery> all_;  // oldest first
  uint64_t journeys_ = 0;
};

}  // namespace holopool::sanitizer
