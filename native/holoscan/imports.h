// A library calls another library's function through an entry in its own import table. Replacing
// that entry redirects the calls of this one library, with no preloading and no exported symbol.
#pragma once

#include <functional>
#include <map>
#include <set>
#include <string>
#include <vector>

namespace holopool::gxf {

struct Import {
  void** slot;
  std::string version;  // of the symbol that the library asks for, or empty
};

struct Imports {
  std::string library;  // its path, which is empty for the executable
  // By function. One that is both called and pointed to has two.
  std::multimap<std::string, Import> entries;
};

using LibraryFilter = std::function<bool(uintptr_t load_address, const char* path)>;

// For each loaded library that passes the filter, the entries that it has for those functions.
std::vector<Imports> find_imports(const std::set<std::string, std::less<>>& functions,
                                  const LibraryFilter& is_wanted);

}  // namespace holopool::gxf
