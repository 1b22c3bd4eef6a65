#include "incidents.h"

#include <pthread.h>

#include <map>
#include <mutex>

#include "engine/gil.h"
#include "engine/pipeline/pipeline.h"

namespace holopool::incidents {
namespace {

// Leaked, since memory may be asked for while static objects are destroyed.
struct IncidentList {
  std::mutex mutex;
  std::map<std::pair<Incident::Type, uint32_t>, Incident> by_operator;
  std::atomic<uint64_t> latest_frame{0};  // of any operator; 0 as a run starts and stops
};
IncidentList* incident_list = [] {
  pthread_atfork(nullptr, nullptr, [] {
    incident_list = new IncidentList;
    owes_a_line = false;
  });
  return new IncidentList;
}();

thread_local std::vector<Incident*> without_a_line;

int64_t current_frame() {
  if (!ticking) return incident_list->latest_frame;
  return ticking->computing() || !ticking->ticks() ? int64_t(ticking->ticks()) : -1;
}

}  // namespace

void tick_begins(const Operator& op) {
  std::atomic<uint64_t>& latest = incident_list->latest_frame;
  if (!op.computing() || op.ticks() > latest.load(std::memory_order_relaxed))
    latest.store(op.computing() ? op.ticks() : 0, std::memory_order_relaxed);
}

bool is_warm() { return current_frame() > int64_t(warm_up_frames); }

void note(Incident::Type type, size_t size, Kind memory) noexcept {
  try {
    const std::lock_guard guard(incident_list->mutex);
    const Incident incident{type, running_operator, current_frame(), size, memory};
    const auto [found, is_new] =
        incident_list->by_operator.emplace(std::pair(type, running_operator), incident);
    if (!is_new) return void(++found->second.count);
    if (!std::exchange(owes_a_line, true)) without_a_line.clear();
    without_a_line.push_back(&found->second);
  } catch (const std::bad_alloc&) {  // the app's request must not fail for this
  }
}

void add_line() noexcept {
  owes_a_line = false;
  try {
    const std::string line = interpreter.current_line();
    const std::lock_guard guard(incident_list->mutex);
    for (Incident* incident : without_a_line) incident->line = line;
  } catch (const std::exception&) {
  }
}

std::vector<Incident> all() {
  const std::lock_guard guard(incident_list->mutex);
  std::vector<Incident> list;
  for (const auto& [key, incident] : incident_list->by_operator) list.push_back(incident);
  return list;
}

}  // namespace holopool::incidents
