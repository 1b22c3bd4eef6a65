#include "backing.h"

#include <csignal>
#include <cstring>
#include <random>
#include <thread>

#include "engine/heap/live_block.h"
#include "engine/heap/memory_tools.h"
#include "engine/pipeline/pipeline.h"

namespace holopool::sanitizer {
namespace {

constexpr size_t kDeviceRun = 4 << 20;
constexpr size_t kSmallSpan = 64 << 10, kWindow = 256 << 10, kMostWindows = 64;
constexpr int kDirectionByAddress = 4;

// The pattern varies, so that a frame of one value is not taken for it, and it avoids the values
// that programs write most.
std::vector<uint8_t> make_pattern(size_t run) {
  std::minstd_rand dice;
  std::vector<uint8_t> bytes(kPeriod + run);
  for (size_t at = 0; at < bytes.size(); ++at)
    bytes[at] = at < kPeriod ? 0x83 + dice() % 0x78 : bytes[at - kPeriod];
  return bytes;
}

// Hides the current tick, since the memory that the sanitizer takes for itself belongs to no
// operator.
struct OutsideTheTick {
  ~OutsideTheTick() { ticking = outer; }
  Operator* const outer = std::exchange(ticking, nullptr);
};

// One core cannot use all of the memory's bandwidth, and the app is stopped meanwhile. So a large
// span is shared with a second thread.
template <typename Work>
void in_halves(Span span, Work work) {
  constexpr size_t kLeastToShare = 2 << 20;
  static const bool has_cores = std::thread::hardware_concurrency() > 1;
  const Span first{span.address, span.size / 2}, second{first.end(), span.size - first.size};
  std::thread helper;
  if (span.size >= kLeastToShare && has_cores) {
    sigset_t all, earlier;  // the app's signals must not land on it
    sigfillset(&all);
    pthread_sigmask(SIG_SETMASK, &all, &earlier);
    try {
      helper = std::thread(work, second, 1);
    } catch (const std::system_error&) {  // the process can start no more threads
    }
    pthread_sigmask(SIG_SETMASK, &earlier, nullptr);
  }
  work(helper.joinable() ? first : span, 0);
  if (helper.joinable()) helper.join();
}

// `bytes` has the span's contents.
std::optional<uintptr_t> first_difference(const uint8_t* bytes, Span span, uint32_t salt) {
  for (size_t at = 0; at < span.size; at += kPatternRun) {
    const uint8_t *const run = bytes + at, *const pattern = pattern_at(span.address + at, salt);
    const size_t size = std::min(kPatternRun, span.size - at);
    if (std::memcmp(run, pattern, size))
      return span.address + at + (std::mismatch(run, run + size, pattern).first - run);
  }
  return {};
}

}  // namespace

const uint8_t* pattern_at(uintptr_t address, uint32_t salt) {
  static const uint8_t* const bytes = (new std::vector(make_pattern(kPatternRun)))->data();
  return bytes + (address + salt) % kPeriod;
}

Backing::Backing(Kind kind, SourceOptions source, int device) : kind(kind), device(device) {
  if (remaps(source.type)) source.type = SourceType::device_malloc;
  HeapConfig config;
  config.cuda = kind != Kind::system;
  config.device = device;
  config.unknown_readers = UnknownReaders::trust;
  SubheapConfig& subheap = config.subheaps.emplace_back();
  subheap.kind = kind;
  subheap.source = source;
  subheap.alignment = kTextureAlignment;
  heap_ = Heap::create_hidden(config);
  if (!needs_copies()) return;
  SourceOptions staging;
  staging.type = SourceType::pinned;
  pinned_ = make_source(staging, device);
  const cuda::Relaxed relaxed(device);
  CUDA_CHECK(StreamCreateWithFlags, &stream_, cuda::kStreamNonBlocking);
}

Placement Backing::take(size_t size) {
  const OutsideTheTick outside;
  // Holoscan's late releases give nothing back to this heap, so it must not wait for them.
  const auto allocate = [&](size_t bytes) {
    const Allocation allocation = heap_->allocate({kind, bytes, {}});
    const Heap::Locked parts = heap_->locked();
    allocation.block->subheap->may_release_late -=
        std::exchange(allocation.block->may_release_late, false);
    return Placement{allocation.address,
                     allocation.block->subheap->budget.source->to_device(allocation.address)};
  };
  try {
    if (needs_copies() && !pattern_on_device_) {
      const std::vector<uint8_t> pattern = make_pattern(kDeviceRun);
      pattern_on_device_ = allocate(pattern.size()).address;
      copy(pattern_on_device_, reinterpret_cast<uintptr_t>(pattern.data()), pattern.size());
    }
    return allocate(size);
  } catch (const Exhausted&) {
    return {};
  }
}

void Backing::give_back(Span span) {
  const OutsideTheTick outside;
  heap_->free(span.address, {}, Lease::pointer);
}

void Backing::keep(const Patterned& memory) {
  constexpr size_t kMostKept = 8, kMostBytes = 128 << 20;
  patterned_.push_back(memory);
  size_t bytes = 0;
  for (const Patterned& each : patterned_) bytes += each.size;
  while (patterned_.size() > kMostKept || bytes > kMostBytes) {
    const Patterned oldest = patterned_.front();
    patterned_.erase(patterned_.begin());
    bytes -= oldest.size;
    give_back({oldest.at.address, oldest.size});
  }
}

std::optional<Backing::Patterned> Backing::take_patterned(size_t size) {
  const auto found = std::find_if(patterned_.begin(), patterned_.end(),
                                  [&](const Patterned& each) { return each.size == size; });
  if (found == patterned_.end()) return {};
  const Patterned memory = *found;
  patterned_.erase(found);
  if (memory_tools::present && kind == Kind::system)
    memory_tools::allow(memory.at.address, size, true);
  return memory;
}

void Backing::give_back_patterned() {
  for (const Patterned& each : std::exchange(patterned_, {}))
    give_back({each.at.address, each.size});
}

void Backing::trim() {
  give_back_patterned();
  heap_->trim(true);
  if (staging_.size > kDeviceRun) {
    pinned_->release(staging_.address, staging_.size);
    staging_ = {};
  }
}

void Backing::copy(uintptr_t to, uintptr_t from, size_t size) {
  const cuda::Relaxed relaxed(device);
  CUDA_CHECK(MemcpyAsync, reinterpret_cast<void*>(to), reinterpret_cast<void*>(from), size,
             kDirectionByAddress, stream_);
  CUDA_CHECK(StreamSynchronize, stream_);
}

void Backing::fill(Span span, uint32_t salt) {
  if (memory_tools::present && kind == Kind::system)
    memory_tools::allow(span.address, span.size, true);
  forget_reads();
  if (needs_copies()) {
    for (uintptr_t at = span.address; at < span.end(); at += kDeviceRun)
      copy(at, pattern_on_device_ + (at + salt) % kPeriod, std::min(kDeviceRun, span.end() - at));
    return;
  }
  in_halves(span, [salt](Span half, int) {
    for (uintptr_t at = half.address; at < half.end(); at += kPatternRun)
      std::memcpy(reinterpret_cast<void*>(at), pattern_at(at, salt),
                  std::min(kPatternRun, half.end() - at));
  });
}

const uint8_t* Backing::view(Span span) {
  if (!needs_copies()) return reinterpret_cast<const uint8_t*>(span.address);
  if (staging_.size < span.size) {
    const Span outgrown = std::exchange(staging_, {});
    if (outgrown.size) pinned_->release(outgrown.address, outgrown.size);
    const size_t size = round_up(span.size, kDeviceRun);
    const uintptr_t address = pinned_->acquire(size);
    if (!address)
      throw Error(Fault::cuda, "there is no pinned memory for the sanitizer to read into");
    staging_ = {address, size};
  }
  copy(staging_.address, span.address, span.size);
  return reinterpret_cast<const uint8_t*>(staging_.address);
}

const uint8_t* Backing::view_in_a_window(Span span) {
  if (!needs_copies() || span.size > kSmallSpan) return view(span);
  const Slab slab = *heap_->locked()->live_block_around(span.address)->slab;
  const uintptr_t begin = slab.address + (span.address - slab.address) / kWindow * kWindow;
  if (windows_.size() > kMostWindows) forget_reads();
  std::vector<uint8_t>& window = windows_[begin];
  if (window.empty()) {
    const size_t size = std::min(kWindow + kSmallSpan, slab.address + slab.size - begin);
    const uint8_t* const bytes = view({begin, size});
    window.assign(bytes, bytes + size);
  }
  return window.data() + (span.address - begin);
}

std::optional<uintptr_t> Backing::first_written(Span span, uint32_t salt) {
  const bool is_forbidden = memory_tools::present && kind == Kind::system;
  if (is_forbidden) memory_tools::allow(span.address, span.size, true);
  std::optional<uintptr_t> found[2];  // by half
  if (!needs_copies())
    in_halves(span, [&](Span half, int which) {
      found[which] = first_difference(reinterpret_cast<const uint8_t*>(half.address), half, salt);
    });
  for (uintptr_t at = span.address; needs_copies() && at < span.end() && !found[0];
       at += kDeviceRun) {
    const Span piece{at, std::min(kDeviceRun, span.end() - at)};
    found[0] = first_difference(view_in_a_window(piece), piece, salt);
  }
  forbid(span);
  return found[0] ? found[0] : found[1];
}

void Backing::forbid(Span span) const {
  if (memory_tools::present && kind == Kind::system) memory_tools::forbid(span.address, span.size);
}

}  // namespace holopool::sanitizer
