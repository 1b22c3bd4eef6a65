#include "heap.h"

#include <algorithm>
#include <cinttypes>
#include <utility>

#include "errors.h"

namespace holopool {

thread_local uint32_t running_operator = 0;

// `allocate`, `free` and `drop_owner` inline all that they call, but for what is marked noinline.

namespace {

constexpr int64_t kSecond = 1'000'000'000;
constexpr double kMoment = 0.05, kShortestCaptureWait = 1;  // seconds
constexpr uint64_t kHolderOrigin = uint64_t{1} << 63;       // apart from every stream id

struct Keepalive {
  ~Keepalive() {
    if (object) host.drop(object);
  }
  void* object;
};

Error closed_error() { return {Fault::closed, "the allocator is closed; make a new one"}; }

Error bad_pointer(uintptr_t address, const char* problem) {
  char text[32];
  snprintf(text, sizeof text, "0x%" PRIxPTR " ", address);
  return {Fault::invalid_buffer, std::string("cannot free ") + text + problem};
}

}  // namespace

Pool& Heap::pool_for(std::optional<Kind> kind) {
  Kind wanted = kind ? *kind : config_.pools.front().kind;
  if (wanted == Kind::system && config_.pinned_serves_system) wanted = Kind::pinned;
  const auto& pool =
      (config_.device ? *devices_.front() : pools_of(device())).by_kind[size_t(wanted)];
  if (!pool) throw KindNotServed(wanted);
  return *pool;
}

Heap::DevicePools& Heap::pools_of(int device) {
  for (auto& each : devices_)
    if (each->device == device) return *each;
  DevicePools& made = *devices_.emplace_back(std::make_unique<DevicePools>(device));
  for (const PoolConfig& config : config_.pools) {
    auto& pool = made.by_kind[size_t(config.kind)];
    pool = std::make_unique<Pool>(config, device, totals_, made.ordering);
    pools_.push_back(pool.get());
  }
  return made;
}

Block* Heap::block_at(uintptr_t address) {
  for (Pool* pool : pools_)
    if (Block* block = pool->at(address)) return block;
  return nullptr;
}

Grant Heap::grant_nothing(std::optional<Kind> kind) {
  Turn turn(mutex_);
  if (closed_) throw closed_error();
  const Pool& pool = pool_for(kind);
  return {nullptr, 0, pool.config.kind, pool.device, generation_};
}

[[gnu::flatten]] Grant Heap::allocate(const Request& request) {
  Keepalive keepalive{request.stream.keepalive};
  const bool on_stream = request.stream.given && config_.cuda;
  const Stream stream = on_stream ? Ordering::identify(request.stream.handle, device()) : Stream{};
  uint32_t holder = request.holder ? request.holder : running_operator;

  Grant grant;
  std::function<void()> on_pressure;
  {
    Turn turn(mutex_);
    Pool& pool = pool_for(request.kind);
    int64_t time = now();
    prepare(pool, time, turn);
    const size_t largest = pool.config.block_size ? pool.config.block_size : pool.config.limit;
    if (on_stream) pool.ordering.record_late_marks(stream);
    const bool as_stock = config_.unknown_readers == UnknownReaders::free && !on_stream &&
                          pool.config.kind != Kind::system;
    const Need need{request.size, on_stream ? &stream : nullptr,
                    on_stream ? stream.id : kHolderOrigin | holder,
                    (request.direct || pool.config.direct || as_stock) && !pool.config.fixed};

    Block* block = nullptr;
    try {
      if (need.size > std::min(largest, totals_.limit))
        throw exhausted(pool, need.size, Shortage::room, 0);
      if (filled_tickets_) {
        const uint32_t owner = cash_ticket(pool, need.size, false, turn);
        if (!holder) holder = owner;
      }
      Shortage shortage;
      block = pool.take(need, turn, shortage);
      if (!block) {
        block = &take_or_wait(pool, need, request.patience, turn, shortage);
        time = now();
      }
    } catch (const Exhausted&) {
      if (request.patience != Patience::none) {  // the others poll, and will be back
        ++pool.counts.failures;
        record(trace::Event::failure, pool, need.size, now(), holder);
      }
      throw;
    }

    block->origin = need.origin;
    block->direct = need.direct;
    hand_out(*block, request, holder, time);
    if (on_stream) add_use(*block, stream, std::exchange(keepalive.object, nullptr));
    grant = {block, block->address, pool.config.kind, pool.device,
             generation_.load(std::memory_order_relaxed)};
    if (on_pressure_ && !under_pressure_ && (under_pressure_ = over_alarm()))
      on_pressure = on_pressure_;
  }
  if (on_pressure) on_pressure();
  return grant;
}

void Heap::prepare(Pool& pool, int64_t time, Turn& turn) {
  if (closed_.load(std::memory_order_relaxed)) throw closed_error();
  if (cuda::lost_to_fork()) {
    if (pool.config.kind != Kind::system) cuda::OnDevice refuses(pool.device);
    return;
  }
  if (time >= next_sweep_) {
    const auto delay = int64_t(std::min(config_.release_delay, 1e9) * kSecond);
    if (next_sweep_)
      trim_locked(false, time - delay, turn);
    else
      start_locked(turn);
    for_each_pool([](Pool& each) {
      each.supply.releaser->finish_in_background();
      each.ordering.settle_late_marks();
    });
    next_sweep_ = time + delay / 4;
  }
  if (pool.ordering.fence_due()) pool.ordering.raise_fence();
}

void Heap::hand_out(Block& block, const Request& request, uint32_t holder, int64_t time) {
  block.state = State::live;
  block.lease = request.lease;
  block.owners = 1;
  block.exports = 0;
  block.kept = false;
  block.subdivided = request.subdivided;
  block.unknown_readers = !request.stream.given;
  block.requested = request.size;
  block.holder = holder;
  block.serial = ++serial_;
  block.run = run_;
  block.since = time;
  foreign_blocks_ += request.lease == Lease::foreign;

  Counts& counts = block.pool->counts;
  ++counts.allocations;
  counts.in_use.add(block.size);
  totals_.in_use.add(block.size);
  counts.requested += request.size;
  counts.largest_request = std::max(counts.largest_request, request.size);
  if (counts.holders.size() <= holder) counts.holders.resize(holder + 1);
  HolderCounts& mine = counts.holders[holder];
  mine.in_use.add(block.size);
  ++mine.blocks;
  ++mine.allocations;
  if (trace_id_) {
    record_reserved();
    record(trace::Event::allocate, *block.pool, request.size, time, holder, block.serial);
  }
}

// What the pool cannot do alone: use a ticket, or take room from the other kinds of memory.
Block* Heap::take_at_any_cost(Pool& pool, const Need& need, Turn& turn, Shortage& shortage) {
  if (shortage == Shortage::backlog || shortage == Shortage::releasing) return nullptr;
  const size_t filled = filled_tickets_;
  if (filled && need.origin != kTicketOrigin) cash_ticket(pool, need.size, true, turn);
  if (filled != filled_tickets_)
    if (Block* block = pool.take(need, turn, shortage)) return block;
  if (pool.supply.total_room() >= pool.supply.own_room()) return nullptr;

  for (Pool* other : pools_) {
    if (other == &pool || other->config.fixed) continue;
    other->trim(0, 0, INT64_MAX, turn);
    other->supply.releaser->finish_in_background();
    if (Block* block = pool.take(need, turn, shortage)) return block;
  }
  return nullptr;
}

// Other kinds of memory count only where they are in the way, since only then are they collected.
bool Heap::pending_work_would_serve(Pool& pool, const Need& need, Shortage shortage) {
  if (shortage == Shortage::releasing) return true;
  const bool shared_cap = pool.supply.total_room() < pool.supply.own_room();
  bool pending = false;
  for_each_pool([&](Pool& each) {
    if (&each == &pool || (shared_cap && !each.config.fixed))
      pending = pending || each.counts.pending;
  });
  return pending &&
         (shortage == Shortage::backlog || largest_possible(pool, need.direct) >= need.size);
}

Block& Heap::take_or_wait(Pool& pool, const Need& need, Patience patience, Turn& turn,
                          Shortage shortage) {
  const bool may_wait = patience == Patience::by_policy && config_.wait_when_exhausted;
  const int64_t started = read_clock();
  std::optional<InterruptWatch> interrupts;
  int64_t waited = 0;
  bool logged = false;
  Block* block = nullptr;

  for (; !(block = take_at_any_cost(pool, need, turn, shortage)); waited = read_clock() - started) {
    const bool pending = pending_work_would_serve(pool, need, shortage);
    const bool releasing = shortage == Shortage::releasing;
    const bool capturing = pending && !releasing && !pool.ordering.hasten();
    const double seconds = double(waited) / kSecond;

    // On an idle device a release is over at once, so even a poller gives it a moment.
    if ((patience == Patience::none && !(releasing && seconds < kMoment)) ||
        (!pending && (!may_wait || seconds >= config_.wait_timeout))) {
      if (waited) record(trace::Event::wait, pool, need.size, now(), running_operator, 0, waited);
      throw exhausted(pool, need.size, pending ? Shortage::backlog : shortage, seconds);
    }
    if (!interrupts) interrupts.emplace(), ++pool.counts.waits;
    if (capturing) {
      pause_for_capture(turn, waited,
                        "the only memory left cannot be reused until a CUDA graph capture ends. "
                        "Allocate before the capture begins, or raise the pool's max size");
    } else if (pending && on_long_wait_ && !logged &&
               seconds >= std::max(kMoment, config_.wait_timeout)) {
      logged = true;
      const Exhausted state = exhausted(pool, need.size, Shortage::backlog, seconds);
      turn.unlocked([&] { on_long_wait_(state); });
    } else {
      pause(turn, waited);
    }
    interrupts->check(turn);
    if (closed_) throw closed_error();
    if ((block = pool.take(need, turn, shortage))) break;
  }
  if (interrupts)
    record(trace::Event::wait, pool, need.size, now(), running_operator, 0, read_clock() - started);
  return *block;
}

// A free wakes the sleeper at once. Finished GPU work tells nobody, so it is also polled for, at an
// eighth of the time waited so far.
void Heap::pause(Turn& turn, int64_t waited) {
  turn.will_block();
  ++waiters_;
  if (waited < 50'000) {
    turn.unlocked(std::this_thread::yield);
  } else {
    returned_.wait(mutex_, std::min<int64_t>(waited / 8, 5'000'000));
  }
  --waiters_;
}

// Another thread's capture soon ends. This thread's own never will.
void Heap::pause_for_capture(Turn& turn, int64_t waited, const char* advice) {
  if (double(waited) / kSecond >= std::max(kShortestCaptureWait, config_.wait_timeout))
    throw Error(Fault::capture, advice);
  pause(turn, waited);
}

Exhausted Heap::exhausted(Pool& pool, size_t size, Shortage shortage, double waited) {
  using Cause = Exhausted::Cause;
  const size_t taken = pool.counts.in_use.now + pool.counts.set_aside;
  size_t all_taken = totals_.in_use.now;
  for_each_pool([&](Pool& each) { all_taken += each.counts.set_aside; });

  Exhausted error;
  error.kind = pool.config.kind;
  error.device = pool.device;
  error.size = size;
  error.waited = waited;
  if (shortage == Shortage::backlog)
    error.cause = Cause::pending;
  else if (shortage == Shortage::source)
    error.cause = Cause::device, error.memory = pool.supply.source->memory_info();
  else if (pool.config.block_size)
    error.cause = size > pool.config.block_size ? Cause::block_size : Cause::block_count;
  else if (taken + size > pool.config.limit)
    error.cause = Cause::cap;
  else
    error.cause = all_taken + size > totals_.limit ? Cause::total_cap : Cause::fragmentation;
  error.snapshot = snapshot_locked(false);
  return error;
}

[[gnu::flatten]] void Heap::free(uintptr_t address, const StreamArgument& argument, Lease lease,
                                 bool wait_for_device) {
  Keepalive keepalive{argument.keepalive};
  Turn turn(mutex_);
  Block* block = block_at(address);
  if (!block || block->state != State::live || !block->owners) {
    if (closed_) return;
    throw bad_pointer(address, "(it was already freed, or did not come from this allocator)");
  }
  if (block->lease != lease)
    throw bad_pointer(address, "(a Buffer or a tensor owns it; free or drop that)");

  // A tensor that outlives its run may name a stream that did not. One that is freed for real needs
  // none, since that waits for the device.
  const bool freed_for_real = block->direct && block->pool->config.kind != Kind::system;
  const bool ignores_stream = lease == Lease::foreign && (block->run != run_ || freed_for_real);
  std::optional<Stream> stream;
  if (argument.given && config_.cuda && !ignores_stream && !cuda::lost_to_fork()) {
    try {
      stream = identify(*block, argument.handle, {});
    } catch (const Error& error) {
      if (lease != Lease::foreign) throw;  // a deleter gets no second try
      if (error.fault == Fault::capture)
        block->pool->ordering.mark_later(*block, 0, block->pool->device);
      else
        wait_for_device = true;
    }
  }

  if (stream) {
    block->pool->ordering.mark(*block, *stream, true);
    // As with cudaFreeAsync, the stream of the free stands in for the stream of the allocation.
    for (size_t use = block->uses.size(); use--;) {
      const uint64_t id = block->uses[use].stream.id;
      if (id == stream->id || (!use && id == block->origin)) end_use(*block, use, false);
    }
  }
  block->unknown_readers = !stream || argument.one_of_several;
  block->owners = 0;
  retire(*block, turn, wait_for_device);
}

bool Heap::wait_unlocked(Block& block, int device, DeviceWait how, Turn& turn) {
  bool waited = false;
  turn.unlocked([&] { waited = Ordering::wait_for_device(device, how); });
  if (waited) block.pool->ordering.clear(block, device);
  return waited;
}

// Sees to it that the block's next user comes after all who may still be using it.
void Heap::order_reuse(Block& block, Turn& turn, bool wait_for_device) noexcept {
  Pool& pool = *block.pool;
  const UnknownReaders policy = config_.unknown_readers;
  // Nobody can lean on a wait when system memory is freed, since `delete` never gave one.
  const bool on_gpu = config_.cuda && pool.config.kind != Kind::system;
  const bool unknown = on_gpu && block.unknown_readers && policy != UnknownReaders::trust;
  if (unknown && policy == UnknownReaders::free && block.size == block.slab->size)
    block.direct = true;

  // A real free waits for the block's own device. Any other must be waited for first.
  if (on_gpu && block.direct && release_waits(pool.config.source.type)) {
    std::vector<int> others;
    for (const Use& use : block.uses)
      if (use.stream.device != pool.device) others.push_back(use.stream.device);
    for (const Mark& mark : block.marks)
      if (mark.device != pool.device) others.push_back(mark.device);
    while (!others.empty() && wait_unlocked(block, others.back(), DeviceWait::as_free, turn))
      others.pop_back();
    if (others.empty()) {
      while (!block.uses.empty()) end_use(block, block.uses.size() - 1, false);
      return pool.ordering.clear(block, pool.device);
    }
  }

  while (!block.uses.empty()) end_use(block, block.uses.size() - 1, true);
  const bool must_wait =
      on_gpu && (wait_for_device || block.direct || (unknown && policy != UnknownReaders::fence));
  const DeviceWait how =
      unknown && policy == UnknownReaders::sync ? DeviceWait::synchronize : DeviceWait::as_free;
  if (must_wait ? !wait_unlocked(block, pool.device, how, turn) : unknown)
    pool.ordering.require_fence(block, std::min(pool.config.limit, totals_.limit));
}

void Heap::retire(Block& block, Turn& turn, bool wait_for_device) noexcept {
  Pool& pool = *block.pool;
  block.state = State::retiring;
  foreign_blocks_ -= block.lease == Lease::foreign;
  if (cuda::lost_to_fork() && (pool.config.kind != Kind::system || !block.uses.empty())) return;
  order_reuse(block, turn, wait_for_device);

  const int64_t time = now();
  if (trace_id_)
    record(trace::Event::free, pool, block.requested, time, block.holder, block.serial,
           time - block.since);
  Counts& counts = pool.counts;
  ++counts.frees;
  counts.in_use.now -= block.size;
  totals_.in_use.now -= block.size;
  counts.requested -= block.requested;
  counts.holders[block.holder].in_use.now -= block.size;
  --counts.holders[block.holder].blocks;
  block.since = time;
  const bool direct = block.direct;
  pool.put(block, turn);

  if (under_pressure_) under_pressure_ = over_alarm();
  if (waiters_) returned_.wake_all();
  if (!stopped_ && !direct) return;
  try {
    if (stopped_) trim_locked(false, INT64_MAX, turn);
    if (stopped_)
      finish_releases(turn);
    else if (pool.supply.releaser->bytes())
      turn.unlocked([releaser = pool.supply.releaser] { releaser->finish(); });
  } catch (const Error&) {  // the next trim tries again
  }
}

void Heap::require_current(const Grant& grant) const {
  if (is_current(grant)) return;
  throw Error(Fault::invalid_buffer, std::string("this buffer ended when its allocator was ") +
                                         (closed_ ? "closed" : "reset") + "; allocate a new one");
}

void Heap::add_owner(const Grant& grant) {
  Turn turn(mutex_);
  require_current(grant);
  ++grant.block->owners;
}

[[gnu::flatten]] void Heap::drop_owner(const Grant& grant) noexcept {
  Turn turn(mutex_);
  if (is_current(grant) && !--grant.block->owners && !grant.block->exports)
    retire(*grant.block, turn);
}

void Heap::add_export(const Grant& grant, bool unknown_readers) {
  Turn turn(mutex_);
  require_current(grant);
  ++grant.block->exports;
  grant.block->unknown_readers |= unknown_readers;
}

void Heap::drop_export(Block& block) noexcept {
  Turn turn(mutex_);
  if (!--block.exports && !block.owners) retire(block, turn);
}

size_t Heap::largest_possible(Pool& pool, bool direct) {
  size_t elsewhere = 0;
  for_each_pool([&](Pool& other) {
    if (&other != &pool && !other.config.fixed) elsewhere += other.survey().releasable;
  });
  return pool.largest_possible(elsewhere, direct);
}

size_t Heap::largest_possible(std::optional<Kind> kind) {
  Turn turn(mutex_);
  Pool& pool = pool_for(kind);
  const size_t largest = closed_ ? 0 : largest_possible(pool);
  return pool.config.block_size ? std::min(largest, pool.config.block_size) : largest;
}

bool Heap::is_available(std::optional<Kind> kind, size_t size, bool in_several_blocks) {
  Turn turn(mutex_);
  Pool& pool = pool_for(kind);
  if (closed_) return false;
  if (const size_t block_size = pool.config.block_size) {
    const size_t left = pool.config.limit - pool.counts.in_use.now - pool.counts.set_aside;
    const size_t blocks = left / pool.block_size_for(size);
    return size <= block_size * (in_several_blocks ? blocks : std::min<size_t>(blocks, 1));
  }
  return !size || pool.has_at_hand(size) || largest_possible(pool) >= size;
}

}  // namespace holopool
