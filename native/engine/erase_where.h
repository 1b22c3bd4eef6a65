// C++20's std::erase_if, for C++17. The predicate is called once for each item, in order.
#pragma once

#include <algorithm>
#include <vector>

namespace holopool {

template <typename Item, typename Predicate>
void erase_where(std::vector<Item>& items, Predicate predicate) {
  items.erase(std::remove_if(items.begin(), items.end(), predicate), items.end());
}

}  // namespace holopool
