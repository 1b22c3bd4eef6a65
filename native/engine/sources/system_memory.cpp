// How much memory this process can have: the machine's, or less where a control group says so.
#include <unistd.h>

#include <algorithm>
#include <filesystem>
#include <fstream>
#include <optional>

#include "source.h"

namespace holopool {
namespace {

namespace fs = std::filesystem;

// The number after `key`, or with no key the file's first. "max" is none.
std::optional<size_t> number_in(const fs::path& path, const std::string& key = {}) {
  std::ifstream file(path);
  for (std::string word; !key.empty() && file >> word && word != key;) {
  }
  size_t number;
  return file >> number ? std::optional(number) : std::nullopt;
}

struct GroupFiles {
  const char *mount, *limit, *usage, *active_cache, *inactive_cache;
};
constexpr GroupFiles kVersion1{"sys/fs/cgroup/memory", "memory.limit_in_bytes",
                               "memory.usage_in_bytes", "total_active_file", "total_inactive_file"};
constexpr GroupFiles kVersion2{"sys/fs/cgroup", "memory.max", "memory.current", "active_file",
                               "inactive_file"};

// A container may see only the top of its group's path, so each folder along it is tried.
void apply_limits(cuda::MemoryInfo& info, const fs::path& root, fs::path group,
                  const GroupFiles& files) {
  for (bool last = false; !last; group = group.parent_path()) {
    last = group.empty();
    const fs::path folder = root / files.mount / group;
    const std::optional<size_t> limit = number_in(folder / files.limit);
    if (!limit || *limit >= info.total) continue;
    size_t used = number_in(folder / files.usage).value_or(0);
    for (const char* cache : {files.active_cache, files.inactive_cache})
      used -= std::min(used, number_in(folder / "memory.stat", cache).value_or(0));
    info = {std::min(info.available, *limit - std::min(*limit, used)), *limit};
  }
}

}  // namespace

cuda::MemoryInfo system_memory_info(const std::string& top) {
  const fs::path root = top;
  cuda::MemoryInfo info{sysconf(_SC_AVPHYS_PAGES) * page_size(),
                        sysconf(_SC_PHYS_PAGES) * page_size()};
  // Unlike sysconf, it counts the page cache as available.
  if (const auto kilobytes = number_in(root / "proc/meminfo", "MemAvailable:"))
    info.available = *kilobytes << 10;

  std::ifstream groups(root / "proc/self/cgroup");
  for (std::string number, controllers, path; std::getline(groups, number, ':') &&
                                              std::getline(groups, controllers, ':') &&
                                              std::getline(groups, path);) {
    if (controllers.empty() || ("," + controllers + ",").find(",memory,") != std::string::npos)
      apply_limits(info, root, fs::path(path).relative_path(),
                   controllers.empty() ? kVersion2 : kVersion1);
  }
  return info;
}

}  // namespace holopool
