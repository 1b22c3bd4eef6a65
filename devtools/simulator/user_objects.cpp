// User objects: a callback for when a graph, its clones and its executables have all gone.
#include "call.h"

using namespace sim;

namespace {

UserObject& find_user_object(UserObject* object, unsigned count, const char* call) {
  if (!machine.user_objects.count(object))
    refuse(kInvalidValue, std::string(call) + " on a dead user object");
  if (!count || count > INT32_MAX) throw Refusal{kInvalidValue};
  return *object;
}

// The references that the app owns are those that no graph does.
void require_owned(const UserObject& object, size_t count, const char* call) {
  if (count > object.references - object.references_of_graphs)
    refuse(kInvalidValue, std::string(call) + " of a reference that the caller does not own");
}

// No CUDA call waits for the destructor, so it comes late, on another thread.
void drop_references(UserObject* object, size_t count) {
  if ((object->references -= count)) return;
  machine.in_the_background(object->launches,
                            [destroy = object->destroy, data = object->data] { destroy(data); });
  machine.user_objects.erase(object);
  delete object;
}

}  // namespace

UserObjects::UserObjects(const UserObjects& other) : counts(other.counts) {
  for (const auto& [object, count] : counts) {
    object->references += count;
    object->references_of_graphs += count;
  }
}

UserObjects::~UserObjects() {
  for (const auto& [object, count] : counts) {
    object->references_of_graphs -= count;
    drop_references(object, count);
  }
}

void UserObjects::keep_until(const Clock& launch) {
  for (const auto& [object, count] : counts) object->launches.join(launch);
}

SIM_API int cudaUserObjectCreate(UserObject** object, void* data, void (*destroy)(void*),
                                 unsigned count, unsigned flags) {
  constexpr unsigned kNoDestructorSync = 1;  // the one flag, which CUDA requires
  return simulate(__func__, [&] {
    if (!destroy || !count || count > INT32_MAX || flags != kNoDestructorSync)
      throw Refusal{kInvalidValue};
    machine.user_objects.insert(*object = new UserObject{destroy, data, count, 0, {}});
  });
}

SIM_API int cudaUserObjectRetain(UserObject* object, unsigned count) {
  return simulate(__func__, [&] {
    find_user_object(object, count, "cudaUserObjectRetain").references += count;
  });
}

SIM_API int cudaUserObjectRelease(UserObject* object, unsigned count) {
  return simulate(__func__, [&] {
    const char* call = "cudaUserObjectRelease";
    require_owned(find_user_object(object, count, call), count, call);
    drop_references(object, count);
  });
}

SIM_API int cudaGraphRetainUserObject(Graph* graph, UserObject* object, unsigned count,
                                      unsigned flags) {
  constexpr unsigned kMove = 1;
  return simulate(__func__, [&] {
    const char* call = "cudaGraphRetainUserObject";
    find_graph(graph, call);
    find_user_object(object, count, call);
    if (flags & kMove)
      require_owned(*object, count, call);
    else
      object->references += count;
    object->references_of_graphs += count;
    graph->user_objects.counts[object] += count;
  });
}

SIM_API int cudaGraphReleaseUserObject(Graph* graph, UserObject* object, unsigned count) {
  return simulate(__func__, [&] {
    const char* call = "cudaGraphReleaseUserObject";
    auto& counts = find_graph(graph, call).user_objects.counts;
    const auto held = counts.find(&find_user_object(object, count, call));
    if (held == counts.end() || held->second < count)
      refuse(kInvalidValue, std::string(call) + " of a reference that the graph does not own");
    if (!(held->second -= count)) counts.erase(held);
    object->references_of_graphs -= count;
    drop_references(object, count);
  });
}
