// The steps of one allocation. Start reading at `Heap::allocate_in_full`.
#include "block_search.h"
#include "engine/ordering/readers.h"
#include "engine/ordering/reuse.h"
#include "heap.h"

namespace holopool {
namespace {

// The reference that keeps a request's stream alive. It is dropped unless the block takes it over.
struct Keepalive {
  ~Keepalive() {
    if (object) interpreter.drop(object);
  }
  void* object;
};

// What CUDA says about a request's stream.
struct RequestStream {
  bool is_named = false;  // the request names a stream, and the heap uses CUDA
  Stream stream;
  RequestCapture capture;
};

RequestStream identify_stream_of(const Request& request, const Heap& heap) {
  RequestStream found;
  if (!heap.uses_cuda()) return found;
  found.is_named = request.stream.given;
  if (found.is_named)
    found.stream =
        Ordering::identify_unless_capturing(request.stream.handle, heap.device(), ticking);
  if (found.stream.was_capturing() || request.library_stream_captures ||
      cuda::any_capture_reported())
    found.capture = capture_of(request, found.stream, heap.device());
  return found;
}

BlockNeed need_of(const Request& request, const RequestStream& on, const Subheap& subheap,
                  const HeapParts& parts) {
  const Stream* const first_use =
      stream_of_first_use(on.is_named ? &on.stream : nullptr, on.capture, subheap, parts.config);
  // The stock UnboundedAllocator calls cudaMalloc and cudaFree for each request with no stream.
  const bool as_stock = parts.config.unknown_readers == UnknownReaders::free && !on.is_named &&
                        subheap.config.kind != Kind::system;
  return {request.size,
          first_use,
          first_use ? first_use->id : BlockNeed::kRequesterOrigin | request.requester(),
          (request.direct || subheap.config.direct || as_stock) && !subheap.config.fixed,
          parts.late_releases.wait_for_a_request(subheap),
          request.partition,
          ticking ? ticking->traits.period : 0,
          request.fits_exactly};
}

// Records on the block what its free will need to know.
void make_live(Block& block, const Request& request, const BlockNeed& need, HeapParts& parts) {
  INVARIANT(block.state != State::live && block.uses.empty() && block.size >= request.size);
  block.state = State::live;
  block.origin = need.origin;
  block.direct = need.direct;
  block.lease = request.lease;
  block.owners = !request.is_exported;
  block.exports = request.is_exported;
  block.wait_for_device = false;
  block.subdivided = request.subdivided;
  block.unknown_readers = !request.stream.given || request.is_exported;
  block.of_a_share = request.share;
  block.run = parts.lifecycle.run();
  block.own_stream = request.library_stream;
  block.captured_on = nullptr;
  block.for_cpp = request.for_cpp;
  parts.cpp_blocks += block.for_cpp;
  block.may_release_late = !ticking || ticking->readers_release_late;
  block.subheap->may_release_late += block.may_release_late;

  // Copying a shared_ptr is slow, and a block's next maker is usually the same. So a free leaves
  // the maker in place.
  if (block.maker.get() != ticking) block.maker = ticking ? ticking->share() : nullptr;
  block.born = ticking ? ticking->tick_began() : tick_clock.load(std::memory_order_relaxed);
  if (follows_pipeline(block, parts.config)) ticking->follow_on(block.subheap->device);
}

void report_allocation(Allocation& allocation, const BlockSearch& search, HeapParts& parts) {
  Block& block = *allocation.block;
  Subheap& subheap = *block.subheap;
  // Under a shared cap, the search may have taken memory from other heaps.
  if (SharedCap* shared = parts.config.shared.get();
      shared && std::exchange(shared->has_moved_memory, false))
    for (HeapParts* other : shared->heaps)
      if (other != &parts) other->ledger.trace_reserved();

  block.charge.size = block.size;
  block.charge.requested = search.need().size;
  block.charge.requester = search.requester();
  parts.ledger.allocated(subheap.counts, block.charge, search.time(),
                         parts.ledger.is_tracing() ? search.withheld() / kAlignment : 0);
  allocation.serial = block.charge.serial;
  parts.listeners.tell(&Listener::allocated, allocation);
}

// Whether the block's bytes are still the zeros that the OS gave. Notes that they no longer are.
bool take_untouched(Block& block) {
  uintptr_t& used_until = block.slab->used_until;
  const bool untouched = block.subheap->config.kind == Kind::system && block.address >= used_until;
  used_until = std::max(used_until, block.address + block.size);
  return untouched;
}

}  // namespace

HOT_PATH Allocation Heap::allocate(const Request& request) {
  if (mutex_.deferred.load(std::memory_order_relaxed) && !request.stream.given) {
    const HeapLock lock(mutex_, HeapLock::LeavingDeferredWork{});
    if (Block* block = recent_.take(request, parts_)) return allocation_of(*block);
  }
  return allocate_in_full(request);
}

HOT_PATH Allocation Heap::allocate_in_full(const Request& request) {
  const incidents::AddsLine adds_line;
  Keepalive keepalive{request.stream.keepalive};
  if (is_inspected()) parts_.config.inspector->expect_request();

  // 1. Ask CUDA which stream this is, and whether it is capturing a graph. That needs no lock.
  const RequestStream on = identify_stream_of(request, *this);

  Allocation allocation;
  std::function<void()> on_pressure;
  {
    // 2. Choose the subheap, and do any upkeep that is due.
    HeapLock lock(mutex_);
    Subheap& subheap = parts_.subheaps.for_kind(request.kind);
    const int64_t time = parts_.ledger.now();
    parts_.lifecycle.prepare_for_request(subheap, time, lock);
    if (on.is_named) subheap.ordering.record_late_marks(on.stream);

    // 3. Find a block that is safe to use on that stream. This may wait, or throw Exhausted.
    BlockSearch search(parts_, subheap, need_of(request, on, subheap, parts_), request.wait_policy,
                       request.requester(), time, lock);
    Block& block = search.find(on.capture);

    // 4. Make the block live, and note the stream, graph and thread that will use it.
    parts_.lifecycle.note_activity(subheap);
    make_live(block, request, search.need(), parts_);
    if (on.capture.graph) give_new_block_to_capture(block, on.capture);
    if (request.is_exported) note_reader(block);
    if (on.is_named) parts_.streams.add(block, on.stream, std::exchange(keepalive.object, nullptr));
    allocation = allocation_of(block);
    allocation.untouched = take_untouched(block);

    // 5. Tell the ledger and the listeners.
    report_allocation(allocation, search, parts_);
    on_pressure = parts_.pressure.after_allocation();

    // 6. Under the sanitizer, the caller gets guarded memory in place of the block's own address.
    if (is_inspected()) place(allocation, lock);
  }
  if (on_pressure) on_pressure();
  return allocation;
}

Allocation Heap::allocation_of(Block& block) const {
  return {&block,
          block.address,
          block.subheap->config.kind,
          block.subheap->device,
          block.charge.serial,
          generation_.load(std::memory_order_relaxed)};
}

void Heap::place(Allocation& allocation, HeapLock& lock) {
  Block& block = *allocation.block;
  Subheap& subheap = *block.subheap;
  const size_t size = block.charge.requested;
  std::exception_ptr failure;
  // A temporary that is reused within a graph capture still has its memory.
  if (!block.placed) failure = parts_.placements.place(block, parts_.config.inspector, lock);
  if (block.placed) {
    allocation.address = block.placed;
    allocation.untouched = false;
    // Another thread may have reset the heap while the lock was released.
    if (!block.owners && !block.exports) retire(block, lock);
    return;
  }
  block.owners = block.exports = 0;
  retire(block, lock);
  if (failure) std::rethrow_exception(failure);
  parts_.ledger.failed(subheap.counts, size, block.charge.requester);
  Exhausted error = parts_.subheaps.exhausted(subheap, size, Shortage::source, 0);
  error.memory = make_source(real_source_of(subheap), subheap.device)->memory_info();
  throw error;
}

Allocation Heap::allocate_nothing(std::optional<Kind> kind) {
  HeapLock lock(mutex_);
  parts_.lifecycle.require_open();
  const Subheap& subheap = parts_.subheaps.for_kind(kind);
  return {nullptr, 0, subheap.config.kind, subheap.device, 0, generation_};
}

size_t Heap::add_reservation(const Reservation& reservation) {
  HeapLock lock(mutex_);
  const size_t number = parts_.reservations.add(reservation);
  choose_full_path();
  return number;
}

void Heap::fill_reservation(size_t number) {
  const incidents::AddsLine adds_line;
  HeapLock lock(mutex_);
  const Reservation wanted = parts_.reservations.at(number);
  if (wanted.block) return;
  Subheap& subheap = parts_.subheaps.for_kind(wanted.kind);
  const int64_t time = parts_.ledger.now();
  parts_.lifecycle.prepare_for_request(subheap, time, lock);

  const BlockNeed need{wanted.size, nullptr, BlockNeed::kReservationOrigin, false,
                       LateReleases::wait_for_a_reservation(subheap)};
  Block& block =
      BlockSearch(parts_, subheap, need, WaitPolicy::none, 0, time, lock).find_for_reservation();
  block.direct = false;
  // The search may have released the lock, and another thread may have filled the reservation.
  if (parts_.reservations.at(number).block) return subheap.put(block, lock);
  block.state = State::set_aside;
  subheap.counts.set_aside += block.size;
  parts_.reservations.fill(number, block);
  parts_.ledger.trace_reserved();
}

void Heap::cancel_reservation(size_t number) {
  HeapLock lock(mutex_);
  if (Block* block = parts_.reservations.cancel(number)) block->subheap->put(*block, lock);
}

}  // namespace holopool
