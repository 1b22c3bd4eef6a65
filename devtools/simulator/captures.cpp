// Stream capture. While a stream captures, `submit` turns its work into a graph's nodes.
#include "call.h"

using namespace sim;

namespace {

// Every node must lead to the end of the stream that the capture began on.
bool is_joined(const Graph& graph, std::set<size_t> reached) {
  for (size_t index = graph.nodes.size(); index--;) {
    if (!reached.count(index)) return false;
    reached.insert(graph.nodes[index].after.begin(), graph.nodes[index].after.end());
  }
  return true;
}

const Capture* capture_of(void* handle, const char* call, int* status) {
  const Stream& stream = find_stream(handle, call);
  for (auto& other : machine.streams)  // an error, but the capture stays valid
    if (other->capture && ties_up_legacy(*other, stream)) throw Refusal{kCaptureImplicit};
  *status = stream.capture ? 1 + stream.capture->broken : 0;
  return stream.capture.get();
}

int capture_info(void* handle, int* status, unsigned long long* id, Graph** graph,
                 bool wants_dependencies) {
  UNCHECKED(*status = 0);
  return simulate("cudaStreamGetCaptureInfo", [&] {
    const Capture* capture = capture_of(handle, "cudaStreamGetCaptureInfo", status);
    if (*status != 1) return;
    if (wants_dependencies) refuse(kNotSupported, "the nodes of a graph have no handles here");
    if (id) *id = capture->id;
    if (graph) *graph = capture->graph;
  });
}

}  // namespace

SIM_API int cudaStreamBeginCapture(void* handle, int mode) {
  return simulate(__func__, [&] {
    Stream& stream = find_stream(handle, "cudaStreamBeginCapture");
    if (!machine.checks) refuse(kNotSupported, "a graph capture needs the simulator's checks on");
    if (stream.legacy || stream.capture)
      throw Refusal{stream.legacy ? kCaptureUnsupported : kIllegalState};
    Graph* graph = *machine.graphs.insert(new Graph).first;
    stream.capture = std::make_shared<Capture>(
        Capture{++machine.last_id, mode, std::this_thread::get_id(), graph, {&stream}});
    stream.last_nodes.clear();
  });
}

SIM_API int cudaStreamEndCapture(void* handle, Graph** graph) {
  return simulate(__func__, [&] {
    Stream& stream = find_stream(handle, "cudaStreamEndCapture");
    const std::shared_ptr<Capture> capture = stream.capture;
    *graph = nullptr;
    if (!capture) throw Refusal{kIllegalState};
    if (capture->streams.front() != &stream) {
      capture->broken = true;
      refuse(kCaptureUnmatched, "a graph capture was ended on a stream that did not begin it");
    }
    Status status = capture->broken ? kCaptureInvalidated : kSuccess;
    if (capture->mode != kRelaxedCapture && capture->thread != std::this_thread::get_id())
      status = machine.report(kCaptureWrongThread, "a graph capture was ended on another thread");
    if (!status && !is_joined(*capture->graph, stream.last_nodes))
      status = machine.report(kCaptureUnjoined, "a graph capture ended with a branch not joined");
    *graph = end_capture(capture);
    if (!status) return;
    destroy_graph(std::exchange(*graph, nullptr));
    throw Refusal{status};
  });
}

SIM_API int cudaStreamIsCapturing(void* handle, int* status) {
  UNCHECKED(*status = 0);
  return simulate(__func__, [&] { capture_of(handle, "cudaStreamIsCapturing", status); });
}

// CUDA 12's header turns the plain name into _v2. CUDA 13's plain name is what was _v3.
SIM_API int cudaStreamGetCaptureInfo_v2(void* handle, int* status, unsigned long long* id,
                                        Graph** graph, void* nodes, size_t* count) {
  return capture_info(handle, status, id, graph, nodes || count);
}

SIM_API int cudaStreamGetCaptureInfo_v3(void* handle, int* status, unsigned long long* id,
                                        Graph** graph, void* nodes, void* edges, size_t* count) {
  return capture_info(handle, status, id, graph, nodes || edges || count);
}

#if CUDA_MAJOR >= 13
SIM_API int cudaStreamGetCaptureInfo(void* handle, int* status, unsigned long long* id,
                                     Graph** graph, void* nodes, void* edges, size_t* count) {
  return cudaStreamGetCaptureInfo_v3(handle, status, id, graph, nodes, edges, count);
}
#else
SIM_API int cudaStreamGetCaptureInfo(void* handle, int* status, unsigned long long* id) {
  return capture_info(handle, status, id, nullptr, false);
}
#endif

SIM_API int cudaThreadExchangeStreamCaptureMode(int* mode) {
  std::swap(*mode, capture_mode);
  return kSuccess;
}
