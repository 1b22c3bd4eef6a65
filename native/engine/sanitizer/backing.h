// The sanitizer's own memory of one kind, from a hidden heap. The checks must fill and read memory
// that the CPU may be unable to touch, so this class hides the copies that device memory needs.
// Memory that nobody has written holds a pattern, shifted by a `salt` that differs for each region.
#pragma once

#include <map>
#include <optional>

#include "engine/heap/heap.h"

namespace holopool::sanitizer {

struct Span {
  uintptr_t address = 0;
  size_t size = 0;
  uintptr_t end() const { return address + size; }
  bool overlaps(const Span& other) const { return address < other.end() && other.address < end(); }
  bool operator==(const Span& other) const {
    return address == other.address && size == other.size;
  }
};

// The pattern from that address on, for at least `kPatternRun` bytes.
constexpr size_t kPatternRun = 16 << 10;
constexpr uint32_t kPeriod = 4096;  // salts that differ by a multiple of this give one pattern
const uint8_t* pattern_at(uintptr_t address, uint32_t salt);

class Backing {
 public:
  Backing(Kind kind, SourceOptions source, int device);

  Placement take(size_t size);  // the address is 0 if there is no memory
  void give_back(Span span);
  // Filling a large frame costs as much as the app's own work on it. So memory that was just seen
  // to hold its pattern is kept for the next request of its size, which needs no fill.
  struct Patterned {
    Placement at;
    size_t size;
    uint64_t salt;
  };
  void keep(const Patterned& memory);
  std::optional<Patterned> take_patterned(size_t size);
  void trim();

  void forget_reads() { windows_.clear(); }  // call it when the app may have written
  void fill(Span span, uint32_t salt);
  // The address of the first byte that is not the pattern's.
  std::optional<uintptr_t> first_written(Span span, uint32_t salt);
  // The span's bytes: the memory itself if the CPU can read it, or else a copy that lasts until the
  // next call.
  const uint8_t* view(Span span);
  void forbid(Span span) const;  // tells AddressSanitizer and Valgrind that it must not be touched

  const Kind kind;
  const int device;

 private:
  bool needs_copies() const { return kind == Kind::device || kind == Kind::managed; }
  const uint8_t* view_in_a_window(Span span);
  void copy(uintptr_t to, uintptr_t from, size_t size);

  void give_back_patterned();

  std::unique_ptr<Heap> heap_;
  std::vector<Patterned> patterned_;  // the oldest first
  void* stream_ = nullptr;            // non-blocking, so that it is no part of the app's ordering
  uintptr_t pattern_on_device_ = 0;
  std::unique_ptr<Source> pinned_;
  Span staging_;
  // Copies of the device memory around small spans, so that one copy serves many. By address.
  std::map<uintptr_t, std::vector<uint8_t>> windows_;
};

}  // namespace holopool::sanitizer
