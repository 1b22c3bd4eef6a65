// The streams that live blocks name, and who holds those blocks.
#include <algorithm>

#include "errors.h"
#include "heap.h"

namespace holopool {
namespace {

const char* const kBufferInCapture =
    "this buffer's earlier work cannot be waited for while a CUDA graph is being captured. "
    "Fill, copy or read it before the capture begins, or after it ends";

}  // namespace

Block* Heap::live_block_around(uintptr_t address) {
  for (Pool* pool : pools_) {
    Block* block = pool->supply.arena.containing(address);
    if (!block && pool->config.source.write_combined)
      block = pool->supply.arena.containing(pool->supply.source->to_host(address));
    if (block) return block->state == State::live ? block : nullptr;
  }
  return nullptr;
}

Stream Heap::identify(const Block& block, void* handle, std::optional<int> device) {
  const Stream stream = Ordering::identify(handle, device.value_or(block.pool->device));
  block.pool->ordering.record_late_marks(stream);
  return stream;
}

void Heap::add_use(Block& block, const Stream& stream, void* keepalive) {
  for (Use& use : block.uses) {
    if (use.stream.id != stream.id) continue;
    if (!use.keepalive) std::swap(use.keepalive, keepalive);
    if (keepalive) host.drop(keepalive);
    return;
  }
  if (block.uses.empty()) {
    block.named_at = named_.size();
    named_.push_back(&block);
  }
  block.uses.push_back({stream, keepalive});
}

void Heap::end_use(Block& block, size_t index, bool mark) noexcept {
  const Use use = block.uses[index];
  if (mark) block.pool->ordering.mark(block, use.stream);
  if (use.keepalive) host.drop(use.keepalive);
  block.uses.erase(block.uses.begin() + index);
  if (!block.uses.empty()) return;
  named_[block.named_at] = named_.back();
  named_[block.named_at]->named_at = block.named_at;
  named_.pop_back();
}

std::optional<Extent> Heap::find(uintptr_t address) {
  Turn turn(mutex_);
  const Block* block = live_block_around(address);
  if (!block) return std::nullopt;
  const Pool& pool = *block->pool;
  const Source& source = *pool.supply.source;
  if (address - block->address >= block->size) address = source.to_host(address);
  return Extent{address,
                block->requested - std::min(block->requested, address - block->address),
                pool.config.kind,
                config_.cuda,
                pool.device,
                block->subdivided,
                source.to_device(address)};
}

bool Heap::name_stream(uintptr_t address, StreamArgument argument) {
  Turn turn(mutex_);
  Block* block = live_block_around(address);
  if (!block) return false;
  if (config_.cuda)
    add_use(*block, identify(*block, argument.handle, {}), argument.keepalive);
  else if (argument.keepalive)
    host.drop(argument.keepalive);
  return true;
}

bool Heap::mark_stream(uintptr_t address, void* stream, std::optional<int> device) {
  Turn turn(mutex_);
  Block* block = live_block_around(address);
  if (block && config_.cuda) block->pool->ordering.mark(*block, identify(*block, stream, device));
  return block;
}

bool Heap::make_follow(uintptr_t address, void* handle, std::optional<int> device) {
  for (;; wait_on_host(address, HostWait::queued)) {  // only the host can wait for a late mark
    Turn turn(mutex_);
    Block* block = live_block_around(address);
    if (!block || !config_.cuda) return block;
    const Stream stream = identify(*block, handle, device);
    if (!Ordering::has_events(*block)) continue;
    block->pool->ordering.make_follow(stream, *block);
    return true;
  }
}

// False while a capture keeps an event from being recorded after the work that `wait` means.
bool Heap::can_be_waited_for(Block& block, HostWait wait) {
  Pool& pool = *block.pool;
  if (wait == HostWait::all_named) {
    for (const Use& use : block.uses) {
      cuda::OnDevice on_device(use.stream.device);
      if (cuda::is_capturing(use.stream.handle)) return false;
    }
    for (const Use& use : block.uses) pool.ordering.mark(block, use.stream);
  }
  if (!Ordering::has_events(block)) pool.ordering.settle_late_marks();
  return pool.ordering.fenced(block) || pool.ordering.raise_fence();
}

bool Heap::wait_on_host(uintptr_t address, HostWait wait) {
  Turn turn(mutex_);
  Block* block = live_block_around(address);
  if (!block) return false;
  const Pool& pool = *block->pool;
  Ordering& ordering = pool.ordering;
  const bool needs_idle_device = wait != HostWait::queued && pool.config.kind == Kind::managed &&
                                 !cuda::shares_managed_memory(pool.device);
  bool recorded = can_be_waited_for(*block, wait);
  if (recorded && !needs_idle_device && ordering.known_finished(*block)) return true;

  const int64_t started = read_clock();
  const InterruptWatch interrupts;
  for (; block; block = live_block_around(address)) {
    recorded = can_be_waited_for(*block, recorded ? HostWait::queued : wait);
    ordering.poll();
    bool in_capture = !recorded;
    if (recorded && ordering.finished(*block)) {
      if (needs_idle_device)
        turn.unlocked(
            [&] { in_capture = !Ordering::wait_for_device(pool.device, DeviceWait::as_free); });
      if (!in_capture) break;
    }
    if (in_capture)
      pause_for_capture(turn, read_clock() - started, kBufferInCapture);
    else
      pause(turn, read_clock() - started);
    interrupts.check(turn);
  }
  return true;
}

bool Heap::grant_access(uintptr_t address, int peer) {
  Turn turn(mutex_);
  Block* block = live_block_around(address);
  if (block) block->pool->supply.source->grant_access(peer);
  return block;
}

std::optional<void*> Heap::first_stream(uintptr_t address) {
  Turn turn(mutex_);
  const Block* block = live_block_around(address);
  if (!block || block->uses.empty()) return std::nullopt;
  return block->uses.front().stream.handle;
}

void Heap::forget_stream(void* handle) {
  if (!handle) handle = cuda::kLegacyStream;
  Turn turn(mutex_);
  for (size_t at = named_.size(); at--;) {
    Block& block = *named_[at];
    for (size_t use = block.uses.size(); use--;)
      if (block.uses[use].stream.handle == handle) end_use(block, use, true);
  }
}

bool Heap::pass_to(uintptr_t address, uint32_t holder, bool kept) {
  Turn turn(mutex_);
  Block* block = live_block_around(address);
  if (!block) return false;
  if (block->kept) return true;
  block->kept = kept;
  if (block->holder == holder) return true;

  std::vector<HolderCounts>& holders = block->pool->counts.holders;
  if (holders.size() <= holder) holders.resize(holder + 1);
  holders[block->holder].in_use.now -= block->size;
  --holders[block->holder].blocks;
  holders[holder].in_use.add(block->size);
  ++holders[holder].blocks;
  const int64_t time = now();
  record(trace::Event::give, *block->pool, block->requested, time, block->holder, block->serial);
  record(trace::Event::take, *block->pool, block->requested, time, holder, block->serial);
  block->holder = holder;
  return true;
}

}  // namespace holopool
