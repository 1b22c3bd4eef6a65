// Allocations and memory pools.
#include "call.h"

using namespace sim;

namespace {

struct Location {
  int type, id;
};
struct PoolProperties {
  int allocation_type, handle_types;
  Location location;
  void* security_attributes;
  size_t max_size;
};
struct AccessDescription {
  Location location;
  int flags;
};
struct PitchedPointer {
  void* address;
  size_t pitch, width, height;
};
struct Extent {
  size_t width, height, depth;
};
struct PointerAttributes {
  int type, device;
  const void *device_pointer, *host_pointer;
};

// With checks off, a pool hands back its last block at no cost, so that no peer is held back.
struct {
  void* address = nullptr;
  size_t size = 0;
  bool free = false;
} last_block;

// Memory that the app asked for, which counts in the totals.
std::shared_ptr<Allocation> add_counted(size_t size, Memory memory, int device, unsigned flags) {
  const auto allocation = machine.add_allocation(size, memory, device, flags);
  if (!allocation) throw Refusal{kOutOfMemory};
  machine.bytes_ever += size;
  machine.bytes_at_most = std::max(machine.bytes_at_most, machine.bytes_now += size);
  return allocation;
}

void allocate(const char* call, void** address, size_t size, Memory memory, unsigned flags = 0) {
  Device& device = machine.devices[current_device()];
  unsafe_in_capture(call);
  *address = nullptr;
  if (memory == Memory::managed && !machine.has_managed)
    refuse(kNotSupported, "managed memory was asked for, on a machine that must not be");
  if (!size && memory == Memory::managed) throw Refusal{kInvalidValue};
  if (!size) return;
  if (size + (memory == Memory::device ? device.used : 0) > machine.capacity)
    throw Refusal{kOutOfMemory};
  const auto allocation = add_counted(size, memory, current_device(), flags);
  if (memory == Memory::device) machine.take_from_device(allocation->device, size);
  *address = allocation->address;
}

std::shared_ptr<Allocation> take_back(const char* call, void* address, bool pinned) {
  const auto allocation = machine.allocation_at(address);
  if (!allocation || allocation->address != address ||
      (allocation->memory == Memory::pinned) != pinned)
    refuse(kInvalidValue, std::string(call) + " of an address that it cannot free");
  machine.bytes_now -= allocation->size;
  machine.remove_allocation(allocation);
  if (allocation->pool) {
    allocation->pool->used -= allocation->size;
    allocation->pool->vacate(allocation->pool_offset);
  } else if (allocation->memory == Memory::device) {
    machine.devices[allocation->device].used -= allocation->size;
  }
  return allocation;
}

void release(const char* call, void* address, bool pinned) {
  current_device();
  if (!address) return;
  unsafe_in_capture(call);
  // It waits for every stream of its own device, and for no other. On a pool's memory, for none.
  if (const auto found = machine.allocation_at(address);
      found && !found->pool && machine.free_waits)
    machine.wait_for_device(found->device);
  const auto allocation = take_back(call, address, pinned);
  machine.access(*allocation, address, allocation->size, true, nullptr, call);
}

Pool& find_pool(Pool* pool, const char* call) {
  for (Device& device : machine.devices)
    if (pool == &device.default_pool) return *pool;
  if (!machine.pools.count(pool)) refuse(kInvalidValue, std::string(call) + " on a dead pool");
  return *pool;
}

void allocate_from(Pool& pool, void** address, size_t size, Stream& stream) {
  if (stream.capture) refuse(kCaptureUnsupported, "a pool allocation was captured into a graph");
  *address = nullptr;
  if (!size) return;
  const size_t others = machine.devices[pool.device].used - pool.reserved;
  if (others + pool.used + size > machine.capacity) throw Refusal{kOutOfMemory};
  const size_t offset = machine.checks ? pool.place(size) : SIZE_MAX;
  if (pool.max_size && std::max(pool.used + size, pool.pinned_down(machine.host)) > pool.max_size) {
    if (machine.checks) pool.vacate(offset);
    throw Refusal{kOutOfMemory};
  }
  const auto allocation = add_counted(size, Memory::device, pool.device, 0);
  allocation->pool = &pool;
  pool.used += size;
  allocation->pool_offset = offset;
  machine.trim(pool, SIZE_MAX);
  *address = allocation->address;
  if (!machine.checks) {
    last_block = {*address, size, false};
    return;
  }
  machine.enqueue(stream, {});  // it may not be used before this point
  machine.access(*allocation, *address, size, true, &stream, "cudaMallocAsync");
}

Allocation& find_managed(const void* address, int device) {
  const auto allocation = machine.allocation_at(address);
  if (!allocation || allocation->memory != Memory::managed) throw Refusal{kInvalidValue};
  if (device != -1) require_device(device);
  if (device != -1 && machine.jetson) throw Refusal{kInvalidDevice};
  return *allocation;
}

int advise(const void* address, int advice, int device) {
  return simulate("cudaMemAdvise", [&] { find_managed(address, device).flags |= 1u << advice; });
}

int prefetch(const void* address, int device, void* stream) {
  return simulate("cudaMemPrefetchAsync", [&] {
    find_managed(address, device);
    if (machine.jetson) throw Refusal{kInvalidDevice};  // to the host too
    submit(use_stream(stream, "cudaMemPrefetchAsync"), [](Stream& on) { machine.enqueue(on, {}); });
  });
}

}  // namespace

SIM_API int cudaMalloc(void** address, size_t size) {
  return simulate(__func__, [&] { allocate("cudaMalloc", address, size, Memory::device); });
}

// Each row starts at a multiple of the texture alignment.
SIM_API int cudaMallocPitch(void** address, size_t* pitch, size_t width, size_t height) {
  *pitch = (width + 511) / 512 * 512;
  return cudaMalloc(address, *pitch * height);
}

SIM_API int cudaMalloc3D(PitchedPointer* pointer, Extent extent) {
  *pointer = {nullptr, 0, extent.width, extent.height};
  return cudaMallocPitch(&pointer->address, &pointer->pitch, extent.width,
                         extent.height * extent.depth);
}

SIM_API int cudaHostAlloc(void** address, size_t size, unsigned flags) {
  return simulate(__func__,
                  [&] { allocate("cudaHostAlloc", address, size, Memory::pinned, flags); });
}

SIM_API int cudaMallocHost(void** address, size_t size) { return cudaHostAlloc(address, size, 0); }

SIM_API int cudaMallocManaged(void** address, size_t size, unsigned) {
  return simulate(__func__, [&] { allocate("cudaMallocManaged", address, size, Memory::managed); });
}

SIM_API int cudaFree(void* address) {
  return simulate(__func__, [&] { release("cudaFree", address, false); });
}

SIM_API int cudaFreeHost(void* address) {
  return simulate(__func__, [&] { release("cudaFreeHost", address, true); });
}

SIM_API int cudaHostGetDevicePointer(void** device_pointer, void* address, unsigned) {
  return simulate(__func__, [&] {
    const auto found = machine.allocation_at(address);
    if (!found || found->memory != Memory::pinned) throw Refusal{kInvalidValue};
    *device_pointer = found->device_address + found->offset_of(address);
  });
}

SIM_API int cudaPointerGetAttributes(PointerAttributes* attributes, const void* address) {
  return simulate(__func__, [&] {
    const auto found = machine.allocation_at(address);
    *attributes = {0, -2, nullptr, address};
    if (!found) return;
    const size_t offset = found->offset_of(address);
    *attributes = {int(found->memory), found->device, found->device_address + offset,
                   found->memory == Memory::device ? nullptr : found->address + offset};
  });
}

SIM_API int cudaMemPoolCreate(Pool** pool, const PoolProperties* properties) {
  return simulate(__func__, [&] {
    current_device();
    require_device(properties->location.id);
    if (!machine.has_pools) throw Refusal{kNotSupported};
    if (properties->allocation_type != 1 || properties->location.type != 1)
      throw Refusal{kInvalidValue};
    machine.pools.insert(*pool = new Pool);
    (*pool)->device = properties->location.id;
    (*pool)->max_size = (properties->max_size + Pool::kChunk - 1) / Pool::kChunk * Pool::kChunk;
  });
}

SIM_API int cudaDeviceGetDefaultMemPool(Pool** pool, int device) {
  return simulate(__func__, [&] {
    require_device(device);
    if (!machine.has_pools) throw Refusal{kNotSupported};
    *pool = &machine.devices[device].default_pool;
    (*pool)->device = device;
  });
}

SIM_API int cudaDeviceGetMemPool(Pool** pool, int device) {
  return cudaDeviceGetDefaultMemPool(pool, device);
}

SIM_API int cudaMemPoolDestroy(Pool* pool) {
  return simulate(__func__, [&] {
    if (pool == &machine.devices[find_pool(pool, "cudaMemPoolDestroy").device].default_pool)
      throw Refusal{kInvalidValue};
    pool->freed.clear();
    machine.trim(*pool, 0);
    machine.pools.erase(pool);
    if (!pool->used) delete pool;  // else it lasts as long as its allocations do
  });
}

SIM_API int cudaMemPoolSetAttribute(Pool* pool, int attribute, void* value) {
  return simulate(__func__, [&] {
    unsafe_in_capture("cudaMemPoolSetAttribute");
    if (attribute == 4)
      find_pool(pool, "cudaMemPoolSetAttribute").threshold = *static_cast<uint64_t*>(value);
  });
}

SIM_API int cudaMemPoolGetAttribute(Pool* pool, int attribute, void* value) {
  return simulate(__func__, [&] {
    unsafe_in_capture("cudaMemPoolGetAttribute");
    find_pool(pool, "cudaMemPoolGetAttribute");
    if (attribute < 4 || attribute > 8) throw Refusal{kInvalidValue};
    *static_cast<uint64_t*>(value) = attribute == 4   ? pool->threshold
                                     : attribute <= 6 ? pool->reserved
                                                      : pool->used;
  });
}

SIM_API int cudaMemPoolSetAccess(Pool* pool, const AccessDescription* access, size_t count) {
  return simulate(__func__, [&] {
    unsafe_in_capture("cudaMemPoolSetAccess");
    for (size_t each = 0; each < count; ++each) {
      if (!machine.has_peers && access[each].location.id != pool->device)
        throw Refusal{kInvalidValue};
      find_pool(pool, "cudaMemPoolSetAccess").peers.insert(access[each].location.id);
    }
  });
}

SIM_API int cudaMemPoolTrimTo(Pool* pool, size_t keep) {
  return simulate(__func__, [&] {
    unsafe_in_capture("cudaMemPoolTrimTo");
    machine.trim(find_pool(pool, "cudaMemPoolTrimTo"), keep);
  });
}

SIM_API int cudaMallocFromPoolAsync(void** address, size_t size, Pool* pool, void* stream) {
  if (last_block.free && last_block.size == size) {
    UNCHECKED(last_block.free = false, *address = last_block.address);
  }
  return simulate(__func__, [&] {
    const char* call = "cudaMallocFromPoolAsync";
    allocate_from(find_pool(pool, call), address, size, use_stream(stream, call));
  });
}

SIM_API int cudaMallocAsync(void** address, size_t size, void* handle) {
  return simulate(__func__, [&] {
    Stream& stream = use_stream(handle, "cudaMallocAsync");
    Pool& pool = machine.devices[stream.device].default_pool;
    pool.device = stream.device;
    allocate_from(pool, address, size, stream);
  });
}

SIM_API int cudaFreeAsync(void* address, void* handle) {
  if (address == last_block.address) {
    UNCHECKED(last_block.free = true);
  }
  return simulate(__func__, [&] {
    Stream& stream = use_stream(handle, "cudaFreeAsync");
    if (stream.capture) refuse(kCaptureUnsupported, "a pool free was captured into a graph");
    if (!address) return;
    const auto allocation = take_back("cudaFreeAsync", address, false);
    if (!machine.checks) return;
    const Point end = machine.enqueue(stream, {{}, [allocation] {}});
    if (allocation->pool && allocation->pool_offset != SIZE_MAX)
      allocation->pool->freed.push_back({allocation->pool_offset, allocation->size, end});
    machine.access(*allocation, address, allocation->size, true, &stream, "cudaFreeAsync");
  });
}

#if CUDA_MAJOR >= 13
SIM_API int cudaMemAdvise(const void* address, size_t, int advice, Location location) {
  return advise(address, advice, location.type == 1 ? location.id : -1);
}
SIM_API int cudaMemPrefetchAsync(const void* address, size_t, Location location, unsigned,
                                 void* stream) {
  return prefetch(address, location.type == 1 ? location.id : -1, stream);
}
#else
SIM_API int cudaMemAdvise(const void* address, size_t, int advice, int device) {
  return advise(address, advice, device);
}
SIM_API int cudaMemPrefetchAsync(const void* address, size_t, int device, void* stream) {
  return prefetch(address, device, stream);
}
#endif
