// Graphs and their executables.
//
// A launch queues each node's work anew. Each branch has a hidden stream, so that branches are as
// unordered as on a GPU, and the checker sees a race between them.
#include "call.h"

using namespace sim;

namespace {

// A place in a stream's work that another stream can wait for, as for an event.
struct Milestone {
  Point point{0, 0};
  Clock clock;
};

struct Executable {
  std::unique_ptr<Graph> graph;
  std::map<size_t, Stream*> branches;
  Milestone last_launch;
};

std::set<Executable*>& executables = *new std::set<Executable*>;

Executable& find_executable(Executable* executable, const char* call) {
  if (!executables.count(executable))
    refuse(kInvalidValue, std::string(call) + " on a dead executable graph");
  return *executable;
}

// A graph that is being captured may take user objects, and nothing else may be done with it.
Graph& find_finished_graph(Graph* graph, const char* call) {
  for (const auto& stream : machine.streams)
    if (stream->capture && stream->capture->graph == graph)
      refuse(kIllegalState, std::string(call) + " on a graph that is still being captured");
  return find_graph(graph, call);
}

Milestone end_of(const Stream& stream) { return {stream.end(), stream.clock}; }

void wait_for(Stream& stream, const Milestone& milestone) {
  stream.clock.join(milestone.clock);
  machine.enqueue(stream, {{milestone.point}, {}});
}

void launch(Executable& executable, Stream& stream) {
  wait_for(stream, executable.last_launch);  // two launches of one executable never overlap
  const Milestone start = end_of(stream);
  std::vector<Milestone> ends;
  for (const Node& node : executable.graph->nodes) {
    Stream*& branch = executable.branches[node.branch];
    if (!branch) branch = &machine.add_stream(stream.device, false);
    if (node.after.empty()) wait_for(*branch, start);
    for (size_t earlier : node.after) wait_for(*branch, ends[earlier]);
    node.queue(*branch);
    ends.push_back(end_of(*branch));
  }
  for (const auto& [number, branch] : executable.branches) wait_for(stream, end_of(*branch));
  executable.last_launch = end_of(stream);
  executable.graph->user_objects.keep_until(stream.clock);
}

}  // namespace

SIM_API int cudaGraphCreate(Graph** graph, unsigned) {
  return simulate(__func__, [&] { machine.graphs.insert(*graph = new Graph); });
}

SIM_API int cudaGraphClone(Graph** clone, Graph* graph) {
  return simulate(__func__, [&] {
    machine.graphs.insert(*clone = new Graph(find_finished_graph(graph, "cudaGraphClone")));
  });
}

SIM_API int cudaGraphDestroy(Graph* graph) {
  return simulate(__func__,
                  [&] { destroy_graph(&find_finished_graph(graph, "cudaGraphDestroy")); });
}

SIM_API int cudaGraphInstantiate(Executable** executable, Graph* graph, unsigned long long) {
  return simulate(__func__, [&] {
    auto copy = std::make_unique<Graph>(find_finished_graph(graph, "cudaGraphInstantiate"));
    executables.insert(*executable = new Executable{std::move(copy), {}, {}});
  });
}

SIM_API int cudaGraphInstantiateWithFlags(Executable** executable, Graph* graph,
                                          unsigned long long flags) {
  return cudaGraphInstantiate(executable, graph, flags);
}

// `result` is the first field of a cudaGraphExecUpdateResultInfo.
SIM_API int cudaGraphExecUpdate(Executable* executable, Graph* graph, int* result) {
  constexpr int kTopologyChanged = 2;
  return simulate(__func__, [&] {
    const auto& before = find_executable(executable, "cudaGraphExecUpdate").graph->nodes;
    const auto& after = find_finished_graph(graph, "cudaGraphExecUpdate").nodes;
    const bool same = std::equal(before.begin(), before.end(), after.begin(), after.end(),
                                 [](const Node& a, const Node& b) { return a.after == b.after; });
    *result = same ? 0 : kTopologyChanged;
    if (!same) throw Refusal{kGraphUpdateFailure};
    executable->graph = std::make_unique<Graph>(*graph);
  });
}

SIM_API int cudaGraphUpload(Executable* executable, void* handle) {
  return simulate(__func__, [&] {
    find_executable(executable, "cudaGraphUpload");
    machine.enqueue(ask_stream(handle, "cudaGraphUpload"), {});
  });
}

SIM_API int cudaGraphLaunch(Executable* executable, void* handle) {
  return simulate(__func__, [&] {
    require_no_kernel_failure();
    launch(find_executable(executable, "cudaGraphLaunch"), ask_stream(handle, "cudaGraphLaunch"));
  });
}

SIM_API int cudaGraphExecDestroy(Executable* executable) {
  return simulate(__func__, [&] {
    for (const auto& [number, branch] :
         find_executable(executable, "cudaGraphExecDestroy").branches)
      branch->alive = false;  // a launch that is under way still runs
    executables.erase(executable);
    delete executable;
  });
}
