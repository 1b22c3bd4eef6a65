#include "streams.h"

#include <map>
#include <optional>

#include "cuda/calls.h"
#include "engine/heap/live_block.h"
#include "engine/pipeline/pipeline.h"

namespace holopool::gxf {
namespace {

using ReceivedStreams = std::vector<std::optional<void*>>;
// nvidia::gxf::Expected<cudaStream_t>
struct ExpectedStream {
  bool is_error;
  const char* message;
  void* handle;
};
// How nvidia::gxf::Entity begins.
struct Entity {
  void* context;
  int64_t id;
};
struct TypeId {
  uint64_t high, low;
};

struct {
  void* (*own_stream)(void* handler, void* context, const std::string& port, bool, bool);
  ReceivedStreams (*received_streams)(void* handler, void* context, const std::string& port);
  Result (*allocate)(void* pool, uint64_t size, int32_t storage, Entity** entity);
  Result (*deinitialize)(void* pool);
  ExpectedStream (*handle_of)(const void* stream);
  Result (*type_id)(void* context, const char* name, TypeId*);
  Result (*find_component)(void* context, int64_t entity, TypeId, const char*, int32_t*, int64_t*);
  Result (*component)(void* context, int64_t id, TypeId, void**);
} stock;

// By handle. Leaked, since Holoscan may outlast static objects.
struct KnownStreams {
  struct KnownStream {
    std::shared_ptr<OperatorStream> stream;  // null until an operator is given it
    void* pool;                              // null if we did not see it come from one
  };
  std::mutex mutex;
  std::map<void*, KnownStream> all;
}& known_streams = *new KnownStreams;

void note_stream(void* handle, bool as_its_own) noexcept {
  if (!ticking || !handle || handle == cuda::kLegacyStream) return;
  if (!cuda::api.StreamGetId || handle == cuda::kPerThreadStream) return ticking->lose_track();
  try {
    const std::lock_guard guard(known_streams.mutex);
    KnownStreams::KnownStream& entry = known_streams.all[handle];
    if (!entry.stream) entry.stream = OperatorStream::adopt(handle, cuda::current_device());
    if (entry.pool && !entry.stream->destruction_is_reported.exchange(true))
      TiedStream::add(entry.stream);
    ticking->give(entry.stream, as_its_own);
  } catch (const std::exception&) {
    ticking->lose_track();
  }
}

void* own_stream(void* handler, void* context, const std::string& port, bool allocate, bool sync) {
  void* handle = stock.own_stream(handler, context, port, allocate, sync);
  note_stream(handle, true);
  return handle;
}

ReceivedStreams received_streams(void* handler, void* context, const std::string& port) {
  ReceivedStreams streams = stock.received_streams(handler, context, port);
  for (const std::optional<void*>& handle : streams)
    if (handle && !ignores_streams) note_stream(*handle, false);
  return streams;
}

void* stream_of(const Entity& entity) {
  TypeId type;
  int64_t id;
  void* stream;
  if (stock.type_id(entity.context, "nvidia::gxf::CudaStream", &type) ||
      stock.find_component(entity.context, entity.id, type, nullptr, nullptr, &id) ||
      stock.component(entity.context, id, type, &stream))
    return nullptr;
  const ExpectedStream found = stock.handle_of(stream);
  return found.is_error ? nullptr : found.handle;
}

Result allocate_stream(void* pool, uint64_t size, int32_t storage, Entity** entity) {
  const Result result = stock.allocate(pool, size, storage, entity);
  if (result != kSuccess) return result;
  void* const handle = stream_of(**entity);
  if (const std::lock_guard guard(known_streams.mutex); handle)
    known_streams.all[handle].pool = pool;
  // InferenceOp joins its back ends' streams to its own, and destroys them as it stops.
  if (!ticking || ticking->traits.first_write == FirstWrite::own_stream) return result;
  handle ? note_stream(handle, false) : ticking->lose_track();
  return result;
}

// A CudaStreamPool destroys its streams here, and CUDA may then reuse their handles. A stream whose
// pool we never saw may be one of them, so we stop using those too.
Result end_streams(void* pool) {
  std::vector<std::pair<void*, KnownStreams::KnownStream>> ending;
  {
    const std::lock_guard guard(known_streams.mutex);
    for (const auto& each : known_streams.all)
      if (each.second.pool == pool || !each.second.pool) ending.push_back(each);
    for (const auto& each : ending) known_streams.all.erase(each.first);
  }
  for (const auto& [handle, entry] : ending) {
    for (const auto& heap : Heap::all()) forget_stream(*heap, handle);
    if (entry.pool) TiedStream::end(handle);
    if (entry.stream) entry.pool ? entry.stream->note_destroyed() : void(entry.stream->record());
  }
  return stock.deinitialize(pool);
}

}  // namespace

void watch_streams(const Library& core, const Library& cuda) {
  const std::string handler = "N8holoscan3gxf17CudaObjectHandler";
  const std::string pool = "N6nvidia3gxf14CudaStreamPool";
  const std::string port = "EPvRKNSt7__cxx1112basic_stringIcSt11char_traitsIcESaIcEEE";
  // Nothing is changed until every symbol has been found.
  std::vector<std::tuple<void**, void*, std::string>> changes;
  const auto plan = [&](const Library& library, const std::string& type, const std::string& method,
                        auto*& original, auto* ours) {
    const std::string symbol = "_Z" + type + method;
    library.find(original, symbol);
    changes.emplace_back(library.slot("_ZTV" + type + "E", symbol), erased(ours), symbol);
  };
  cuda.find(stock.handle_of, "_ZNK6nvidia3gxf10CudaStream6streamEv");
  core.find(stock.type_id, "GxfComponentTypeId");
  core.find(stock.find_component, "GxfComponentFind");
  core.find(stock.component, "GxfComponentPointer");
  plan(cuda, pool, "12deinitializeEv", stock.deinitialize, end_streams);
  plan(cuda, pool, "12allocate_abiEmiPPv", stock.allocate, allocate_stream);
  plan(core, handler, "15get_cuda_stream" + port + "bb", stock.own_stream, own_stream);
  plan(core, handler, "16get_cuda_streams" + port, stock.received_streams, received_streams);
  for (const auto& [slot, function, symbol] : changes) replace_slot(slot, function, symbol);
}

}  // namespace holopool::gxf
