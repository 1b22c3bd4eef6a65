// The engine's parts, each on its own. Prints each check that fails.
#include <thread>

#include "engine/heap/heap.h"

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
  streams.end_where([](Block&, const StreamUse& use) { return use.stream.id == 2; });
  CHECK(drops == 2 && one.uses.size() == 1 && other.uses.empty());
  streams.end_where([&](Block&, const StreamUse&) { return ++visits; });
  CHECK(drops == 3 && visits == 1);
}

// The ledger's tests report memory as an observer would, with no heap or block behind it.
Charge charge_of(size_t size, size_t requested, uint32_t requester) {
  Charge charge{size, requested};
  charge.requester = requester;
  return charge;
}

void the_ledger_keeps_totals_and_peaks() {
  Ledger ledger;
  Totals budget;
  Account& device = ledger.open_account(Kind::device, &budget);
  Account& system = ledger.open_account(Kind::system);
  Charge frame = charge_of(512, 500, 1), temporary = charge_of(256, 10, 1),
         array = charge_of(100, 100, 2);
  ledger.allocated(device, frame, 0);
  ledger.reserved(device, 1024);
  ledger.allocated(device, temporary, 0);
  ledger.freed(device, temporary, 0);
  ledger.allocated(system, array, 0);
  ledger.unreserved(device, 256);
  CHECK(frame.serial != temporary.serial && temporary.serial != array.serial);
  CHECK(device.allocations == 2 && device.frees == 1 && device.allocations_at_peak == 1);
  CHECK(device.requested.now == 500 && device.largest_request == 500);
  CHECK(device.holders.of(1).in_use.now == 512 && device.holders.of(1).in_use.peak == 768);
  CHECK(ledger.totals().in_use.now == 612 && ledger.totals().in_use.peak == 768);
  CHECK(budget.in_use.now == 512 && budget.reserved.now == 768 && budget.reserved.peak == 1024);
  CHECK(ledger.sum_of(Kind::system, &Counts::in_use) == 100);
  ledger.reset_peaks();
  CHECK(ledger.totals().in_use.peak == 612 && device.reserved.peak == 768);
  CHECK(device.holders.of(1).in_use.peak == 512);
}

void the_ledger_counts_memory_under_all_who_still_have_it() {
  Ledger ledger;
  Account& account = ledger.open_account(Kind::system);
  Charge charge{256, 256};
  const auto bytes = [&](uint32_t label) { return account.holders.of(label).in_use.now; };
  ledger.allocated(account, charge, 0);
  for (const Hold& hold : {Hold{1, 10, nullptr}, Hold{2, 20, nullptr}, Hold{2, 21, nullptr}})
    ledger.add_hold(account, charge, hold);
  CHECK(bytes(0) == 0 && bytes(1) == 256 && bytes(2) == 256 && charge.holder == 1);
  CHECK(account.in_use.now == 256);
  ledger.end_hold(account, charge, 10);
  ledger.end_hold(account, charge, 21);
  CHECK(bytes(1) == 0 && bytes(2) == 256 && charge.holder == 2);
  ledger.end_hold(account, charge, 20);
  CHECK(bytes(0) == 256 && bytes(2) == 0 && account.holders.of(0).allocations == 1);
}

void the_ledger_notes_the_ticks_in_which_a_peak_rose() {
  Ledger ledger;
  Account& account = ledger.open_account(Kind::system);
  std::vector<OperatorTraits> traits(1);
  traits[0].label = 3;
  const auto pipeline = std::make_shared<Pipeline>(traits);
  ticking = &(*pipeline)[0];
  for (size_t size : {100, 100, 200, 100}) {
    ticking->begin_tick();
    Charge charge = charge_of(size, size, 3);
    ledger.allocated(account, charge, 0);
    ledger.freed(account, charge, 0);
    ticking->end_tick(true);
  }
  ticking = nullptr;
  const Rises& rises = account.holders.of(3).rises;
  CHECK(rises.count == 2 && rises.by == 3 && rises.latest.back() == 3);
}

void the_ledger_traces_only_changes_and_only_once_it_has_a_number() {
  FILE* file = tmpfile();
  trace::start("/proc/self/fd/" + std::to_string(fileno(file)), 100, false);
  Ledger ledger;
  Account& account = ledger.open_account(Kind::device);
  ledger.reserved(account, 512);
  ledger.trace_reserved();
  ledger.trace_as(7);
  Charge charge = charge_of(256, 200, 1);
  const int64_t time = ledger.now();
  ledger.allocated(account, charge, time);
  ledger.trace_reserved();
  ledger.add_hold(account, charge, {2, 10, nullptr});
  ledger.freed(account, charge, time + 5 * kMillisecond);
  trace::finish();

  trace::Record records[9];
  rewind(file);
  std::vector<trace::Event> events;
  for (size_t at = 0, count = fread(records, sizeof *records, 9, file); at < count; ++at)
    events.push_back(records[at].event);
  using E = trace::Event;
  CHECK(events == std::vector({E::reserved, E::allocate, E::give, E::take, E::free, E::end}));
  CHECK(records[0].size == 512 && records[0].heap == 7);
  CHECK(records[1].size == 200 && records[1].holder == 1 && records[1].serial == charge.serial);
  CHECK(records[4].holder == 2 && records[4].serial == charge.serial && records[4].detail == 5000);
}

void pressure_is_reported_once_for_each_crossing() {
  Ledger ledger;
  Listeners listeners;
  Account& account = ledger.open_account(Kind::system);
  PressureWatch pressure(ledger, listeners);
  pressure.watch({kUnlimited, kUnlimited, kUnlimited, kUnlimited, 100}, [] {});
  std::string reports;
  Charge held{};
  for (size_t in_use : {99, 100, 150, 50, 120}) {
    Charge next{in_use, in_use};
    if (held.size) ledger.freed(account, held, 0);
    ledger.allocated(account, held = next, 0);
    listeners.tell(&Listener::room_made);
    reports += pressure.after_allocation() ? "!" : ".";
    CHECK(listeners.empty() == (in_use < 100));
  }
  CHECK(reports == ".!..!");
}

void a_new_listener_hears_of_every_temporary() {
  struct : Listener {
    void allocated(Allocation&) override { ++allocations; }
    void freed(const Block&) override { ++frees; }
    int allocations = 0, frees = 0;
  } listener;
  HeapConfig config;
  config.subheaps.emplace_back();
  const std::shared_ptr<Heap> heap = Heap::create(config);
  const auto make_temporaries = [&] {
    for (int count = 0; count < 3; ++count)
      heap->free(heap->allocate({Kind::system, 1000, {}}).address, {}, Lease::pointer);
  };
  make_temporaries();  // these take the short cut
  heap->locked()->listeners.set(listener, true);
  make_temporaries();
  CHECK(listener.allocations == 3 && listener.frees == 3);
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
    CHECK(!cache.take(256, {256, &other, 6, false}) && !cache.take(256, {256, nullptr, 0, false}));
    CHECK(bool(cache.take(256, {256, &own, 5, false})) == (kind == Kind::device));
  }
}

}  // namespace parts

int main() {
  using namespace parts;
  reservations_serve_their_owner_first();
  a_borrowed_reservation_is_made_good();
  streams_in_use_drop_each_keepalive_once();
  the_ledger_keeps_totals_and_peaks();
  the_ledger_counts_memory_under_all_who_still_have_it();
  the_ledger_notes_the_ticks_in_which_a_peak_rose();
  the_ledger_traces_only_changes_and_only_once_it_has_a_number();
  pressure_is_reported_once_for_each_crossing();
  a_new_listener_hears_of_every_temporary();
  the_cache_gives_a_pending_block_only_to_its_own_stream();
  return failures;
}
