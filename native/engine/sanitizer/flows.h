// Where each operator's messages go, and how many it has sent. Operators are known by their labels.
#pragma once

#include <algorithm>
#include <cstdint>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace holopool::sanitizer {

// From one output to one receiver.
struct Link {
  uint32_t receiver;
  // How many of the latest messages the receiver may still be at work on when the sender next
  // ticks. That is its queue's capacity, or 0 if one thread runs all operators.
  size_t overlap;
  bool is_lossy;  // a message may be dropped on the way
};

struct Output {
  std::string name;
  uintptr_t transmitter;  // the address of GXF's object for it
  std::vector<Link> links;
};

class Flows {
 public:
  void set_outputs(uint32_t label, std::vector<Output> outputs) {
    outputs_[label] = std::move(outputs);
    downstream_.clear();
  }
  const std::vector<Output>& outputs_of(uint32_t label) { return outputs_[label]; }

  // An operator need not name its only output.
  std::vector<Link> links_of(uint32_t label, const std::string& port) {
    const std::vector<Output>& outputs = outputs_[label];
    for (const Output& output : outputs)
      if (output.name == port || (port.empty() && outputs.size() == 1)) return output.links;
    return {};
  }
  std::vector<Link> links_of(uint32_t label, uintptr_t transmitter) {
    for (const Output& output : outputs_[label])
      if (output.transmitter == transmitter) return output.links;
    return {};
  }

  bool leads_to(uint32_t from, uint32_t to) {
    const auto [known, is_new] = downstream_.try_emplace(from);
    for (std::vector<uint32_t> next(is_new, from); !next.empty();) {
      const std::vector<Output>& outputs = outputs_[next.back()];
      next.pop_back();
      for (const Output& output : outputs)
        for (const Link& link : output.links)
          if (known->second.insert(link.receiver).second) next.push_back(link.receiver);
    }
    return known->second.count(to);
  }
  // Whether nothing in the graph makes one of them tick before the other.
  bool are_unordered(uint32_t one, uint32_t other) {
    return !leads_to(one, other) && !leads_to(other, one);
  }

  // By operator. A tick counts as at least one message, since we do not see those with no buffer.
  std::map<uint32_t, uint64_t> messages_sent;

 private:
  std::map<uint32_t, std::vector<Output>> outputs_;
  std::map<uint32_t, std::set<uint32_t>> downstream_;
};

}  // namespace holopool::sanitizer
