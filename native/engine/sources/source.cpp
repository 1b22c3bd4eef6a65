#include "source.h"

#include <unistd.h>

#include <fstream>
#include <string>

#include "addresses.h"
#include "device_malloc.h"
#include "device_pool.h"
#include "managed.h"
#include "pinned.h"
#include "system.h"

namespace holopool {

size_t page_size() {
  static const size_t size = sysconf(_SC_PAGESIZE);
  return size;
}

cuda::MemoryInfo system_memory_info() {
  cuda::MemoryInfo info{sysconf(_SC_AVPHYS_PAGES) * page_size(),
                        sysconf(_SC_PHYS_PAGES) * page_size()};
  std::ifstream file("/proc/meminfo");  // unlike sysconf, it counts the page cache as available
  for (std::string line; std::getline(file, line);)
    if (line.rfind("MemAvailable:", 0) == 0) info.available = std::stoull(line.substr(13)) << 10;
  return info;
}

std::unique_ptr<Source> make_source(const SourceOptions& options, int device) {
  if (options.addresses_only) return std::make_unique<AddressSource>();
  switch (options.type) {
    case SourceType::pinned:
      if (options.write_combined) return std::make_unique<WriteCombinedSource>(options, device);
      return std::make_unique<PinnedSource>(options, device);
    case SourceType::managed: return std::make_unique<ManagedSource>(options, device);
    case SourceType::device_malloc: return std::make_unique<DeviceMallocSource>(options, device);
    case SourceType::device_pool: return std::make_unique<DevicePoolSource>(options, device);
    case SourceType::system: break;
  }
  return std::make_unique<SystemSource>();
}

}  // namespace holopool
