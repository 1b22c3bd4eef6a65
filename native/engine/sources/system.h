// Pageable memory, from mmap. Unlike malloc, that lets a subheap give back any whole pages of a
// slab, and tells it which bytes are still zeros.
#pragma once

#include <sys/mman.h>

#include "engine/heap/memory_tools.h"
#include "source.h"

namespace holopool {

class SystemSource : public Source {
 public:
  uintptr_t acquire(size_t size) override {
    // The OS refuses more than the machine has. But it grants more than a container's limit, and
    // kills the process when the pages are touched.
    if (size >= kMayPassALimit && size > memory_info().total) return 0;
    void* address = mmap(nullptr, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (address == MAP_FAILED) return 0;
    report_to_footprint(Kind::system, 0, size);
    if (size >= kHugePagesFrom && !avoids_huge_pages) madvise(address, size, MADV_HUGEPAGE);
    if (memory_tools::present) memory_tools::forbid(reinterpret_cast<uintptr_t>(address), size);
    return reinterpret_cast<uintptr_t>(address);
  }
  void release(uintptr_t address, size_t size) override {
    if (memory_tools::present) memory_tools::allow(address, size, true);  // for its next owner
    munmap(reinterpret_cast<void*>(address), size);
    report_to_footprint(Kind::system, 0, -int64_t(size));
  }
  cuda::MemoryInfo memory_info() override { return system_memory_info(); }

  bool make_resident(uintptr_t address, size_t size) override {
    // Touching more than there is would get the process killed, with no error to report.
    if (size > memory_info().available) return false;
    for (size_t offset = 0; offset < size && !memory_tools::present; offset += page_size())
      *reinterpret_cast<volatile char*>(address + offset) = 0;
    return true;
  }

 private:
  static constexpr size_t kHugePagesFrom = 4 << 20, kMayPassALimit = 64 << 20;
};

}  // namespace holopool
