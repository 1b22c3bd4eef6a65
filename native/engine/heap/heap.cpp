// A block's life.
#include "heap.h"

#include <cinttypes>

#include "engine/ordering/readers.h"
#include "engine/ordering/reuse.h"
#include "engine/pipeline/pipeline.h"
#include "memory_tools.h"

namespace holopool {
namespace {

bool is_plain_memory(const Subheap& subheap) {
  return subheap.config.kind == Kind::system && !subheap.config.source.addresses_only;
}

constexpr double kMoment = 0.05;  // seconds
// Origins that no stream's id can be.
constexpr uint64_t kRequesterOrigin = uint64_t{1} << 63, kReservationOrigin = UINT64_MAX;

struct Keepalive {
  ~Keepalive() {
    if (object) interpreter.drop(object);
  }
  void* object;
};

Error bad_pointer(uintptr_t address, const char* problem) {
  char text[32];
  snprintf(text, sizeof text, "0x%" PRIxPTR " ", address);
  return {Fault::invalid_buffer, std::string("cannot free ") + text + problem};
}

// A known operator uses what it asks for on its own stream, though it names none.
const Stream* implied_stream(const Subheap& subheap, const HeapConfig& config) {
  if (!ticking || !config.cuda) return nullptr;
  const UnknownReaders policy = config.unknown_readers;
  if (policy == UnknownReaders::sync || policy == UnknownReaders::free) return nullptr;
  return subheap.config.kind == Kind::device ? ticking->implied_stream(subheap.device) : nullptr;
}

}  // namespace

void Heap::require_open() const {
  if (phase() == Phase::closed)
    throw Error(Fault::closed, "the allocator is closed; make a new one");
}

Allocation Heap::allocate_nothing(std::optional<Kind> kind) {
  HeapLock lock(mutex_);
  require_open();
  const Subheap& subheap = parts_.subheaps.for_kind(kind);
  return {nullptr, 0, subheap.config.kind, subheap.device, 0, generation_};
}

HOT_PATH Allocation Heap::allocate(const Request& request) {
  if (mutex_.deferred.load(std::memory_order_relaxed) && !request.stream.given) {
    const HeapLock lock(mutex_, HeapLock::LeavingDeferredWork{});
    if (Block* block = take_recent(request))
      return {block,         block->address, Kind::system, block->subheap->device,
              block->serial, generation_};
  }
  return allocate_in_full(request);
}

HOT_PATH Allocation Heap::allocate_in_full(const Request& request) {
  Keepalive keepalive{request.stream.keepalive};
  if (is_inspected()) parts_.config.inspector->expect_request();
  const bool on_stream = request.stream.given && uses_cuda();
  const Stream stream =
      on_stream ? Ordering::identify_unless_capturing(request.stream.handle, device(), ticking)
                : Stream{};
  const bool may_be_captured =
      stream.was_capturing() || request.library_stream_captures || cuda::any_capture_reported();
  const Capturing capturing = may_be_captured ? capture_for(request, stream) : Capturing{};
  const uint32_t requester = request.share ? request.share : running_operator;
  uint32_t holder = requester;

  Allocation allocation;
  std::function<void()> on_pressure;
  {
    HeapLock lock(mutex_);
    Subheap& subheap = parts_.subheaps.for_kind(request.kind, request.arena);
    int64_t time = parts_.tracer.now();
    prepare(subheap, time, lock);
    if (on_stream) subheap.ordering.record_late_marks(stream);
    const bool as_stock = parts_.config.unknown_readers == UnknownReaders::free && !on_stream &&
                          subheap.config.kind != Kind::system;
    const Stream* first_use = on_stream ? &stream : implied_stream(subheap, parts_.config);
    // A graph may be launched on any stream, so its memory must have no work queued on it.
    if (stream.was_capturing() || capturing.graph) first_use = nullptr;  // step: finished for graph
    Need need{request.size, first_use, first_use ? first_use->id : kRequesterOrigin | requester,
              (request.direct || subheap.config.direct || as_stock) && !subheap.config.fixed};
    if (subheap.may_release_late && pipelines_releasing_late) {
      const bool first = ticking && ticking->tick_began() != last_tick_that_awaited_frees_;
      need.hesitates = first ? Need::Hesitates::to_take_more : Need::Hesitates::to_grow;
    }

    Block* block = nullptr;
    try {
      if (need.size > std::min(subheap.largest_request(), parts_.subheaps.totals.limit))
        raise_cap_or_refuse(subheap, need.size);
      if (parts_.reservations.any_filled()) {
        const uint32_t owner = claim_reservation(subheap, need.size, false, lock);
        if (!holder) holder = owner;
      }
      // A pool that is being sized must not count what only waits for its deleter.
      Shortage shortage = Shortage::hesitant;
      if (capturing.graph) block = take_from_capture(subheap, need.size, capturing);
      if (!block &&
          (need.hesitates != Need::Hesitates::to_take_more || !parts_.config.raise_cap_on_failure))
        block = subheap.take(need, lock, shortage);
      if (!block) {
        block = &take_or_wait(subheap, need, request.wait_policy, lock, shortage);
        time = parts_.tracer.now();
      }
    } catch (const Exhausted&) {
      if (request.wait_policy != WaitPolicy::none) {  // the others poll, and will be back
        ++subheap.counts.failures;
        parts_.tracer.request(trace::Event::failure, subheap, need.size, holder);
      }
      throw;
    }

    block->origin = need.origin;
    block->direct = need.direct;
    hand_out(*block, request, holder, time);
    if (capturing.graph && subheap.config.kind != Kind::system) {
      give_to_graph(*block, capturing.graph);  // step: asked for in a capture
      block->captured_on = subheap.config.kind == Kind::device ? capturing.stream : nullptr;
      block->stream_switch = last_stream_switch();
    }
    if (request.is_exported) note_reader(*block);
    if (shared_ && std::exchange(shared_->has_moved_memory, false))
      for (Heap* each : shared_->heaps)
        if (each != this) each->parts_.tracer.reserved(each->parts_.subheaps);
    // A reservation is filled with finished memory, whoever then claims it.
    parts_.tracer.allocated(parts_.subheaps, *block, time,
                            subheap.cache.stream_ordered(need) && parts_.reservations.empty());
    if (on_stream) parts_.streams.add(*block, stream, std::exchange(keepalive.object, nullptr));
    allocation = {block,          block->address, subheap.config.kind,
                  subheap.device, block->serial,  generation_.load(std::memory_order_relaxed)};
    uintptr_t& used_until = block->slab->used_until;
    allocation.untouched = subheap.config.kind == Kind::system && block->address >= used_until;
    used_until = std::max(used_until, block->address + block->size);
    if (memory_tools::present && is_plain_memory(subheap))
      memory_tools::allow(block->address, request.size, allocation.untouched = false);
    on_pressure = parts_.pressure.after_allocation(parts_.subheaps);
    if (block->placed)  // a capture's own temporary, which keeps its memory
      allocation.address = block->placed;
    else if (is_inspected())
      place(allocation, request.size, lock);
  }
  if (on_pressure) on_pressure();
  return allocation;
}

void Heap::prepare(Subheap& subheap, int64_t time, HeapLock& lock) {
  require_open();
  if (cuda::lost_to_fork()) {
    if (subheap.config.kind != Kind::system) cuda::OnDevice refuses(subheap.device);
    return;
  }
  if (time >= next_sweep_) sweep(time, lock);
  if (subheap.ordering.fence_due()) subheap.ordering.raise_fence();
  if (subheap.ordering.has_many_late_marks()) subheap.ordering.settle_late_marks();
}

void Heap::raise_cap_or_refuse(Subheap& subheap, size_t size) {
  while (size > std::min(subheap.largest_request(), parts_.subheaps.totals.limit))
    if (!parts_.subheaps.raise_cap(subheap, size))
      throw parts_.subheaps.exhausted(subheap, size, Shortage::room, 0);
}

void Heap::fill_reservation(size_t number) {
  HeapLock lock(mutex_);
  const Reservation wanted = parts_.reservations.at(number);
  if (wanted.block) return;
  Subheap& subheap = parts_.subheaps.for_kind(wanted.kind);
  prepare(subheap, parts_.tracer.now(), lock);
  if (wanted.size > subheap.largest_request()) raise_cap_or_refuse(subheap, wanted.size);

  Need need{wanted.size, nullptr, kReservationOrigin, false};
  if (subheap.may_release_late && pipelines_releasing_late)
    need.hesitates = Need::Hesitates::to_take_more;
  Shortage shortage;
  const size_t hits = subheap.counts.cache_hits;
  Block* block = subheap.take(need, lock, shortage);
  subheap.counts.cache_hits = hits;
  if (!block) block = &take_or_wait(subheap, need, WaitPolicy::none, lock, shortage);
  block->direct = false;
  if (parts_.reservations.at(number).block) return subheap.put(*block, lock);  // filled meanwhile
  block->state = State::set_aside;
  subheap.counts.set_aside += block->size;
  parts_.reservations.fill(number, *block);
  parts_.tracer.reserved(parts_.subheaps);
}

void Heap::cancel_reservation(size_t number) {
  HeapLock lock(mutex_);
  if (Block* block = parts_.reservations.cancel(number)) block->subheap->put(*block, lock);
}

// Its block goes back to the pool, for the request that follows under the same lock.
uint32_t Heap::claim_reservation(Subheap& subheap, size_t size, bool last_resort, HeapLock& lock) {
  const auto [block, owner] =
      parts_.reservations.claim(&subheap, size, running_operator, last_resort);
  if (block) subheap.put(*block, lock);
  return owner;
}

Block& Heap::take_or_wait(Subheap& subheap, Need& need, WaitPolicy policy, HeapLock& lock,
                          Shortage shortage) {
  if (Block* block = take_late_release(subheap, need, policy, lock, shortage)) return *block;
  SubheapSet& subheaps = parts_.subheaps;
  const double timeout = parts_.config.wait_timeout;
  const bool may_wait = policy == WaitPolicy::by_policy && parts_.config.wait_when_exhausted;
  // What the pool cannot do alone: use a reservation, or take room from the other kinds of memory.
  const auto take_at_any_cost = [&]() -> Block* {
    if (shortage == Shortage::backlog || shortage == Shortage::releasing) return nullptr;
    if (need.origin != kReservationOrigin && claim_reservation(subheap, need.size, true, lock))
      if (Block* block = subheap.take(need, lock, shortage)) return block;
    return subheaps.take_from_others(subheap, need, lock, shortage);
  };

  Wait wait(parts_.sleepers, lock);
  bool waited = false, logged = false;
  const auto trace_the_wait = [&] {
    if (waited)
      parts_.tracer.request(trace::Event::wait, subheap, need.size, running_operator,
                            wait.nanoseconds());
  };
  Block* block;
  while (!(block = take_at_any_cost())) {
    const bool pending = subheaps.pending_work_would_serve(subheap, need, shortage);
    const bool releasing = shortage == Shortage::releasing;
    const bool capturing = pending && !releasing && !subheaps.hasten(subheap);
    const double seconds = wait.seconds();
    const auto state = [&] {
      return subheaps.exhausted(subheap, need.size, pending ? Shortage::backlog : shortage,
                                seconds);
    };

    // On an idle device a release is over at once, so even a poller gives it a moment.
    const bool has_waited_enough = policy == WaitPolicy::none
                                       ? !releasing || seconds >= kMoment
                                       : !pending && (!may_wait || seconds >= timeout);
    const bool gives_up =
        has_waited_enough &&
        (pending || !awaits_a_graph(subheap, seconds, policy));  // step: late graph
    if (gives_up && policy != WaitPolicy::none && shortage == Shortage::room &&
        subheaps.raise_cap(subheap, need.size)) {
      if ((block = subheap.take(need, lock, shortage))) break;
      continue;
    }
    if (gives_up || (shortage == Shortage::source && subheap.exceeds_source(need.size))) {
      trace_the_wait();
      throw state();
    }
    if (!std::exchange(waited, true)) {
      ++subheap.counts.waits;
      ++subheap.counts.holders.of(running_operator).waits;
    }

    if (capturing) {
      wait.pause_for_capture(
          timeout,
          "the only memory left has earlier work that cannot be waited for until a CUDA graph "
          "capture ends. Raise the pool's max size, or allocate before the capture begins");
    } else if (pending && parts_.on_long_wait && !logged && seconds >= std::max(kMoment, timeout)) {
      logged = true;
      lock.unlocked([&, now = state()] { parts_.on_long_wait(now); });
    } else {
      wait.pause();
    }
    require_open();
    if ((block = subheap.take(need, lock, shortage))) break;
  }
  trace_the_wait();
  return *block;
}

void Heap::hand_out(Block& block, const Request& request, uint32_t holder, int64_t time) {
  INVARIANT(block.state != State::live && block.uses.empty() && block.size >= request.size);
  if (is_dormant_.load(std::memory_order_relaxed)) wake();
  block.state = State::live;
  block.lease = request.lease;
  block.owners = !request.is_exported;
  block.exports = request.is_exported;
  block.wait_for_device = false;
  block.subdivided = request.subdivided;
  block.unknown_readers = !request.stream.given || request.is_exported;
  block.requested = request.size;
  block.requester = block.holder = holder;
  block.of_a_share = request.share;
  block.serial = ++serial_;
  block.run = run_;
  block.since = time;
  block.own_stream = request.library_stream;
  block.captured_on = nullptr;
  parts_.cpp_blocks += block.for_cpp = request.for_cpp;

  block.may_release_late = !ticking || ticking->readers_release_late;
  block.subheap->may_release_late += block.may_release_late;
  // A free leaves the maker in place, since the next is the same as a rule, and sharing it is slow.
  if (block.maker.get() != ticking) block.maker = ticking ? ticking->share() : nullptr;
  block.born = ticking ? ticking->tick_began() : tick_clock.load(std::memory_order_relaxed);
  if (ticking) {
    if (follows_pipeline(block, parts_.config)) ticking->follow_on(block.subheap->device);
    if (parts_.tick_needs.wanted) parts_.tick_needs.allocated(block);
  }

  Counts& counts = block.subheap->counts;
  ++counts.allocations;
  counts.in_use.add(block.size);
  parts_.subheaps.totals.in_use.add(block.size);
  if (SharedCap* shared = block.subheap->budget.shared) shared->totals.in_use.add(block.size);
  counts.requested += request.size;
  counts.largest_request = std::max(counts.largest_request, request.size);
  counts.holders.allocated(block);
}

HOT_PATH void Heap::free(uintptr_t address, const StreamArgument& stream, Lease lease,
                         bool wait_for_device) {
  HeapLock lock(mutex_, HeapLock::LeavingDeferredWork{});
  if (!stream.given && defer_free(address, lease)) return;
  if (!free_in_full(address, stream, lease, wait_for_device, lock)) refuse_free(address);
}

HOT_PATH bool Heap::free_if_its_own(uintptr_t address) {
  HeapLock lock(mutex_, HeapLock::LeavingDeferredWork{});
  return defer_free(address, Lease::foreign) ||
         free_in_full(address, {}, Lease::foreign, false, lock);
}

HOT_PATH bool Heap::free_in_full(uintptr_t address, const StreamArgument& stream, Lease lease,
                                 bool wait_for_device, HeapLock& lock) {
  Block* block = parts_.subheaps.block_at(address);
  if (!block || !block->is_owned() || block->lease != lease) return false;
  if (!stream.given && block->subheap->config.kind == Kind::system && defer_first_free(*block))
    return true;
  lock.catch_up();
  end_lease(*block, stream, wait_for_device, lock);
  return true;
}

void Heap::refuse_free(uintptr_t address) {
  if (const Block* block = parts_.subheaps.block_at(address); block && block->is_owned())
    throw bad_pointer(address, "(a Buffer or a tensor owns it; free or drop that)");
  if (!closed())
    throw bad_pointer(address, "(it was already freed, or did not come from this allocator)");
}

size_t Heap::size_at(uintptr_t address) {
  const HeapLock lock(mutex_);
  const Block* block = parts_.subheaps.block_at(address);
  return block && block->state == State::live ? block->requested : 0;
}

void Heap::end_lease(Block& block, const StreamArgument& stream, bool wait_for_device,
                     HeapLock& lock) {
  // A tensor that outlives its run may name a stream that did not. One that is freed for real needs
  // none, since that waits for the device.
  const bool freed_for_real = block.direct && block.subheap->config.kind != Kind::system;
  // The last reader's stream needs no event of its own, if the end of its tick will do.
  const bool followed = stream.one_of_several && stream.given &&
                        follows_pipeline(block, parts_.config) &&
                        block.maker->a_reader_has(stream.handle);
  const bool ignores_stream =
      block.lease == Lease::foreign && (block.run != run_ || freed_for_real || followed);
  const bool on_stream = stream.given && uses_cuda() && !ignores_stream && !cuda::lost_to_fork() &&
                         free_on_stream(block, stream.handle, parts_.streams);
  block.unknown_readers = !on_stream || stream.one_of_several;
  block.wait_for_device |= wait_for_device;
  block.owners = 0;
  if (!block.exports) retire(block, lock);
}

HOT_PATH void Heap::retire(Block& block, HeapLock& lock) noexcept {
  INVARIANT(!block.owners && !block.exports);
  Subheap& subheap = *block.subheap;
  block.state = State::retiring;
  parts_.cpp_blocks -= block.for_cpp;
  if (cuda::lost_to_fork() && (subheap.config.kind != Kind::system || !block.uses.empty())) return;
  if (block.captured_on && was_used_only_in_its_capture(block)) {
    parts_.streams.end_where(block, [](Block&, const Use&) { return true; });
  } else {
    block.captured_on = nullptr;
    order_reuse(block, parts_.config, parts_.streams, block.run == run_, lock);
  }
  if (block.has_readers) forget_readers(block);
  subheap.may_release_late -= block.may_release_late;
  if (block.graphs.empty() || !park(block)) give_back(block, lock);
}

void Heap::count_as_freed(Block& block) noexcept {
  Subheap& subheap = *block.subheap;
  if (block.maker && parts_.tick_needs.wanted) parts_.tick_needs.freed(block);
  const int64_t time = parts_.tracer.now();
  parts_.tracer.block(trace::Event::free, block, block.holder, time, time - block.since);
  Counts& counts = subheap.counts;
  INVARIANT(counts.in_use.now >= block.size && counts.requested >= block.requested);
  ++counts.frees;
  counts.in_use.now -= block.size;
  parts_.subheaps.totals.in_use.now -= block.size;
  if (SharedCap* shared = subheap.budget.shared) shared->totals.in_use.now -= block.size;
  counts.requested -= block.requested;
  counts.holders.freed(block);
  block.since = time;
}

void Heap::give_back(Block& block, HeapLock& lock) noexcept {
  Subheap& subheap = *block.subheap;
  block.graphs.clear();
  if (block.placed) unplace(block, lock);
  if (memory_tools::present && is_plain_memory(subheap))
    memory_tools::forbid(block.address, block.size);
  count_as_freed(block);
  const bool direct = block.direct;
  subheap.put(block, lock);

  parts_.pressure.after_free(parts_.subheaps);
  parts_.sleepers.wake();
  if (direct || phase() >= Phase::stopped) give_back_at_once(subheap, lock);
}

void Heap::give_back_at_once(Subheap& subheap, HeapLock& lock) noexcept {
  try {
    if (phase() >= Phase::stopped) {
      // After the last block no request will come, to finish what is pending.
      if (!parts_.subheaps.totals.in_use.now) drain(10 * kMillisecond, lock);
      trim_locked(false, INT64_MAX, lock);
      parts_.subheaps.finish_releases(lock);
    } else if (subheap.budget.releaser->bytes()) {
      lock.unlocked([releaser = subheap.budget.releaser] { releaser->finish(); });
    }
  } catch (const Error&) {  // the next trim tries again
  }
}

void Heap::require_current(const Allocation& allocation) const {
  if (allocation.generation == generation_) return;
  throw Error(Fault::invalid_buffer, std::string("this buffer ended when its allocator was ") +
                                         (closed() ? "closed" : "reset") + "; allocate a new one");
}

// By its address, since another thread may have freed it while this one waited for the lock.
Block& Heap::block_of(const Allocation& allocation) {
  require_current(allocation);
  Block* block = parts_.subheaps.block_at(allocation.address);
  if (!block || block->state != State::live || block->serial != allocation.serial)
    throw Error(Fault::invalid_buffer, "this buffer was already freed; allocate a new one");
  return *block;
}

void Heap::add_owner(const Allocation& allocation) {
  HeapLock lock(mutex_);
  ++block_of(allocation).owners;
}

HOT_PATH void Heap::drop_owner(const Allocation& allocation) noexcept {
  HeapLock lock(mutex_);
  if (allocation.generation != generation_) return;
  Block& block = *allocation.block;
  INVARIANT(block.state == State::live && block.serial == allocation.serial && block.owners);
  if (!--block.owners && !block.exports) retire(block, lock);
}

void Heap::add_export(const Allocation& allocation, bool unknown_readers) {
  HeapLock lock(mutex_);
  Block& block = block_of(allocation);
  ++block.exports;
  block.unknown_readers |= unknown_readers;
  if (unknown_readers && uses_cuda()) note_reader(block);  // step: exporting thread
}

HOT_PATH void Heap::drop_export(Block& block) noexcept {
  HeapLock lock(mutex_);
  INVARIANT(block.state == State::live && block.exports);
  if (block.unknown_readers && (block.exports > 1 || block.owners)) note_reader(block, true);
  if (!--block.exports && !block.owners) retire(block, lock);
}

}  // namespace holopool
