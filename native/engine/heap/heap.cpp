// Making and configuring a heap, asking whether it has room, and taking it through its phases.
#include "heap.h"

#include "engine/erase_where.h"
#include "memory_tools.h"
#include "registry.h"

namespace holopool {
namespace {

// Tells AddressSanitizer and Valgrind that only the requested bytes of live blocks may be touched.
class MemoryToolsListener : public Listener {
  static bool is_plain_memory(const Block& block) {
    const SubheapConfig& config = block.subheap->config;
    return config.kind == Kind::system && !config.source.addresses_only;
  }
  void allocated(Allocation& allocation) override {
    if (!is_plain_memory(*allocation.block)) return;
    allocation.untouched = false;  // the tools take the bytes as undefined, so zeros are written
    memory_tools::allow(allocation.address, allocation.block->charge.requested, false);
  }
  void freed(const Block& block) override {
    if (is_plain_memory(block)) memory_tools::forbid(block.address, block.size);
  }
};
// Leaked, since heaps outlive static objects.
MemoryToolsListener& memory_tools_listener = *new MemoryToolsListener;

// Asks whether a subheap has room. Before it answers no, it gives the blocks that are about to come
// back a moment to do so: those that are released late, and those of graphs that are ending.
template <typename Question>
bool has_room_soon(Heap& heap, std::optional<Kind> kind, Question has_room) {
  Heap::Locked parts = heap.locked();
  Subheap& subheap = parts->subheaps.for_kind(kind);
  bool yes = has_room(parts->subheaps, subheap);
  if (!yes && parts->late_releases.await(subheap, LateReleases::kBeforeGrowing, parts.lock))
    yes = has_room(parts->subheaps, subheap);
  Wait wait(parts->sleepers, parts.lock);
  while (!yes && ParkedBlocks::are_worth_waiting_for(parts.parts, subheap, wait.seconds(),
                                                     WaitPolicy::none)) {
    wait.sleep();
    yes = has_room(parts->subheaps, subheap);
  }
  return yes && !heap.closed();
}

}  // namespace

Heap::Heap(std::shared_ptr<SharedCap> shared)
    : shared_(std::move(shared)), mutex_(shared_ ? shared_->lock : own_mutex_) {
  parts_.listeners.set(memory_tools_listener, memory_tools::present);
}

std::shared_ptr<Heap> Heap::create(const HeapConfig& config) {
  std::shared_ptr<Heap> heap(new Heap(config.shared));
  heap->configure(config);
  if (const Locked held = heap->locked(); config.shared)
    config.shared->heaps.push_back(&held.parts);
  HeapRegistry::add(heap);
  return heap;
}

std::unique_ptr<Heap> Heap::create_hidden(const HeapConfig& config) {
  std::unique_ptr<Heap> heap(new Heap(nullptr));
  heap->configure(config);
  heap->parts_.is_hidden = true;
  heap->parts_.ledger.reports_incidents = false;
  return heap;
}

std::vector<std::shared_ptr<Heap>> Heap::all() { return HeapRegistry::active_heaps(); }

Heap::~Heap() {
  abandon();
  if (!shared_) return;
  HeapLock lock(mutex_);
  parts_.subheaps.leave_shared_cap();
  erase_where(shared_->heaps, [&](const HeapParts* each) { return each == &parts_; });
}

void Heap::configure(const HeapConfig& config) {
  HeapLock lock(mutex_);
  bool in_use = !parts_.reservations.empty() || parts_.sleepers.any();
  for (Subheap* subheap : parts_.subheaps) in_use = in_use || subheap->counts.allocations;
  if (in_use)
    throw Error(Fault::config, "the allocator is already in use; set its parameters before that");
  for (Subheap* subheap : parts_.subheaps) {
    subheap->trim(0, 0, INT64_MAX, lock);
    subheap->budget.releaser->finish();
  }
  parts_.config = config;
  parts_.config.shared = shared_;
  parts_.subheaps.rebuild();
  if (config.cuda && config.unknown_readers != UnknownReaders::trust)
    TiedStream::want_events(config.unknown_readers == UnknownReaders::pipeline);
  parts_.lifecycle.start_afresh();
  choose_full_path();
}

void Heap::limit_as(const HeapConfig& config) {
  HeapLock lock(mutex_);
  parts_.config.subheaps = config.subheaps;
  parts_.config.limit = config.limit;
  parts_.config.wait_when_exhausted = config.wait_when_exhausted;
  parts_.subheaps.apply_new_limits();
}

void Heap::trace_as(uint16_t number) {
  HeapLock lock(mutex_);
  parts_.ledger.trace_as(number);
  choose_full_path();
}

// Each of these settings adds a step to the full path, which the short cut would skip.
void Heap::choose_full_path() {
  parts_.listeners.set(full_path_, shared_ || is_inspected() ||
                                       parts_.config.raise_cap_on_failure ||
                                       parts_.ledger.is_tracing() || !parts_.reservations.empty());
}

bool Heap::is_available(std::optional<Kind> kind, size_t size, bool in_several_blocks) {
  return has_room_soon(*this, kind, [&](SubheapSet& subheaps, Subheap& subheap) {
    return subheaps.is_available(subheap, size, in_several_blocks);
  });
}

bool Heap::has_room_for(Kind kind, const std::vector<size_t>& sizes) {
  return has_room_soon(*this, kind,
                       [&](SubheapSet&, Subheap& subheap) { return subheap.has_room_for(sizes); });
}

bool Heap::has_shared_room_for(const std::vector<size_t>& sizes) {
  HeapLock lock(mutex_);
  if (shared_->has_room_for(sizes)) return true;
  const auto late = std::find_if(shared_->subheaps.begin(), shared_->subheaps.end(),
                                 [](const Subheap* subheap) { return subheap->may_release_late; });
  return late != shared_->subheaps.end() &&
         parts_.late_releases.await(**late, LateReleases::kBeforeGrowing, lock) &&
         shared_->has_room_for(sizes);
}

size_t Heap::size_at(uintptr_t address) {
  const HeapLock lock(mutex_);
  const Block* block = parts_.block_at(address);
  return block && block->state == State::live ? block->charge.requested : 0;
}

void Heap::start() {
  HeapLock lock(mutex_);
  if (!closed())
    parts_.lifecycle.prepare_for_request(parts_.subheaps.for_kind({}), parts_.ledger.now(), lock);
}

void Heap::stop() {
  HeapLock lock(mutex_);
  // Holoscan's streams end with the run, and its tensors may outlive the run.
  parts_.streams.end_where(
      [](Block& block, const StreamUse&) { return block.lease == Lease::foreign; });
  parts_.lifecycle.stop(lock);
}

size_t Heap::trim(bool to_nothing) {
  HeapLock lock(mutex_);
  const size_t released = parts_.lifecycle.trim(to_nothing, lock);
  if (is_inspected()) lock.unlocked([inspector = parts_.config.inspector] { inspector->trim(); });
  return released;
}

void Heap::trim_without_waiting() {
  HeapLock lock(mutex_);
  parts_.lifecycle.trim_without_waiting(lock);
}

void Heap::close() {
  {
    HeapLock lock(mutex_);
    if (!parts_.lifecycle.close()) return;
    end_leases(lock);
  }
  abandon();
  if (is_inspected()) parts_.config.inspector->trim();
}

void Heap::abandon() noexcept {
  if (cuda::lost_to_fork()) return;
  HeapLock lock(mutex_);
  parts_.lifecycle.abandon(lock);
}

}  // namespace holopool
