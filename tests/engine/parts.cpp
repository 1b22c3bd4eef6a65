// The engine's parts, each on its own. Prints each check that fails.
#include <thread>

#include "engine/heap/reservations.h"
#include "engine/ledger/observers.h"
#include "engine/ordering/streams_in_use.h"

namespace parts {
using namespace holopool;

int failures = 0;
void check(bool holds, int line, const char* condition) {
  if (holds) return;
  printf("line %d: %s\n", line, condition);
  ++failures;
}
#define CHECK(holds) check(bool(holds), __LINE__, #holds)

void reservations_serve_their_owner_first() {
  Reservations all;
  Block first, second;
  all.fill(all.add({Kind::system, 1000, 1, Claimant::named}), first);
  all.fill(all.add({Kind::system, 1000, 2, Claimant::anyone}), second);
  CHECK(!all.claim(nullptr, 10, 1, false).block);    // a small temporary
  CHECK(!all.claim(nullptr, 1000, 3, false).block);  // a stranger, while there is other room
  CHECK(all.claim(nullptr, 1000, 3, true).block == &second);
  CHECK(!all.claim(nullptr, 1000, 3, true).block);
  CHECK(all.claim(nullptr, 1000, 1, false).block == &first && !all.any_filled());
}

void a_borrowed_reservation_is_made_good() {
  Reservations all;
  Block first, second;
  all.fill(all.add({Kind::system, 1000, 1, Claimant::unnamed}), first);
  all.fill(all.add({Kind::system, 1000, 2, Claimant::unnamed}), second);
  CHECK(!all.claim(nullptr, 1000, 0, true).block);  // neither is due
  std::thread([&] {
    all.arm(1);
    all.arm(2);
  }).join();
  CHECK(all.claim(nullptr, 1000, 0, true).owner == 1);
  all.disarm(2);
  CHECK(all.at(0).block == &second && !all.at(1).block && all.cancel_all().size() == 1);
}

void streams_in_use_drop_each_keepalive_once() {
  interpreter.drop = [](void* count) { ++*static_cast<int*>(count); };
  StreamsInUse streams;
  Block one, other;
  int drops = 0, visits = 0;
  for (uint64_t id : {1, 1, 2}) streams.add(one, {nullptr, id, 0}, &drops);
  streams.add(other, {nullptr, 2, 0}, nullptr);
  CHECK(drops == 1 && one.uses.size() == 2);
  streams.end_where([](Block&, const Use& use) { return use.stream.id == 2; });
  CHECK(drops == 2 && one.uses.size() == 1 && other.uses.empty());
  streams.end_where([&](Block&, const Use&) { return ++visits; });
  CHECK(drops == 3 && visits == 1);
}

void a_block_counts_under_all_who_still_have_it() {
  Holders holders;
  Block block;
  block.size = 256;
  const auto bytes = [&](uint32_t label) { return holders.of(label).in_use.now; };
  holders.allocated(block);
  holders.add_hold(block, {1, 10, nullptr});
  holders.add_hold(block, {2, 20, nullptr});
  holders.add_hold(block, {2, 21, nullptr});
  CHECK(bytes(0) == 0 && bytes(1) == 256 && bytes(2) == 256 && block.holder == 1);
  holders.end_hold(block, 10);
  holders.end_hold(block, 21);
  CHECK(bytes(1) == 0 && bytes(2) == 256 && block.holder == 2);
  holders.end_hold(block, 20);
  CHECK(bytes(0) == 256 && bytes(2) == 0 && holders.of(0).allocations == 1);
}

void pressure_is_reported_once_for_each_crossing() {
  HeapConfig config;
  config.subheaps.emplace_back();
  SubheapSet subheaps(config);
  subheaps.rebuild();
  PressureWatch pressure;
  pressure.watch({kUnlimited, kUnlimited, kUnlimited, kUnlimited, 100}, [] {}, subheaps);
  std::string reports;
  for (size_t in_use : {99, 100, 150, 50, 120}) {
    subheaps.totals.in_use.now = in_use;
    pressure.after_free(subheaps);
    reports += pressure.after_allocation(subheaps) ? "!" : ".";
  }
  CHECK(reports == ".!..!");
}

void the_tracer_writes_only_changes_and_only_once_it_has_a_number() {
  HeapConfig config;
  config.subheaps.emplace_back();
  SubheapSet subheaps(config);
  subheaps.rebuild();
  FILE* file = tmpfile();
  trace::start("/proc/self/fd/" + std::to_string(fileno(file)), 100, false);
  Tracer tracer;
  subheaps.for_kind({}).counts.reserved.now = 512;
  tracer.reserved(subheaps);
  tracer.number = 7;
  tracer.reserved(subheaps);
  tracer.reserved(subheaps);
  trace::finish();
  trace::Record records[9];
  rewind(file);
  CHECK(fread(records, sizeof *records, 9, file) == 2 && records[0].size == 512 &&
        records[0].heap == 7);
}

void the_cache_gives_a_pending_block_only_to_its_own_stream() {
  for (Kind kind : {Kind::device, Kind::pinned}) {
    Counts counts;
    Ordering ordering(0);
    Cache cache(kind, true, counts, ordering);
    Block block;
    block.size = 256;
    cache.enrol(block);
    block.marks.push_back({&block, 5, 0});
    cache.put(block);
    const Stream own{nullptr, 5, 0}, other{nullptr, 6, 0};
    CHECK(!cache.take(256, {256, &other, 6, false}, true) &&
          !cache.take(256, {256, nullptr, 0, false}, true));
    CHECK(bool(cache.take(256, {256, &own, 5, false}, true)) == (kind == Kind::device));
  }
}

}  // namespace parts

int main() {
  using namespace parts;
  reservations_serve_their_owner_first();
  a_borrowed_reservation_is_made_good();
  streams_in_use_drop_each_keepalive_once();
  a_block_counts_under_all_who_still_have_it();
  pressure_is_reported_once_for_each_crossing();
  the_tracer_writes_only_changes_and_only_once_it_has_a_number();
  the_cache_gives_a_pending_block_only_to_its_own_stream();
  return failures;
}
