// Graphs, the captures that make them, and the user objects that they keep alive.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <thread>
#include <vector>

#include "clock.h"

namespace sim {

struct Stream;

struct Node {
  std::function<void(Stream&)> queue;  // queues the node's work, once for each launch
  size_t branch;                       // which of the capture's streams it came from
  std::set<size_t> after;              // the nodes that it depends on
};

struct UserObject {
  void (*destroy)(void*);
  void* data;
  size_t references, references_of_graphs;
  Clock launches;  // of the executables that held it; its destructor comes after them all
};

// References to user objects. A copy has references of its own, as a graph's clone does.
class UserObjects {
 public:
  UserObjects() = default;
  UserObjects(const UserObjects& other);
  UserObjects& operator=(const UserObjects&) = delete;
  ~UserObjects();

  void keep_until(const Clock& launch);

  std::map<UserObject*, size_t> counts;
};

struct Graph {
  std::vector<Node> nodes;
  UserObjects user_objects;
};

struct Capture {
  uint64_t id;
  int mode;
  std::thread::id thread;
  Graph* graph;
  std::vector<Stream*> streams;  // the one that it began on, and those that were forked from it
  bool broken = false, ended = false;
};

}  // namespace sim
