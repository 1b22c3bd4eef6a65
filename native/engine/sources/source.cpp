#include "source.h"

#include <unistd.h>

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
