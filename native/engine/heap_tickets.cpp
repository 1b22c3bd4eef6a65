// A ticket keeps one block aside for one operator. Our own operators say who they are. The others
// are known by the thread that checked their conditions, which most schedulers then run them on.
// The event-based scheduler does not, so there an unknown caller borrows a ticket that is due.
#include "errors.h"
#include "heap.h"

namespace holopool {

size_t Heap::add_ticket(std::optional<Kind> kind, size_t size, uint32_t owner, Bearer bearer) {
  Turn turn(mutex_);
  tickets_.push_back({pool_for(kind).config.kind, size, owner, bearer, nullptr, false, false, {}});
  return tickets_.size() - 1;
}

void Heap::fill_ticket(size_t index) {
  Turn turn(mutex_);
  const Ticket ticket = tickets_.at(index);
  if (ticket.block) return;
  Pool& pool = pool_for(ticket.kind);
  prepare(pool, now(), turn);
  if (ticket.size > (pool.config.block_size ? pool.config.block_size : pool.config.limit))
    throw exhausted(pool, ticket.size, Shortage::room, 0);

  const Need need{ticket.size, nullptr, kTicketOrigin, false};
  const size_t hits = pool.counts.cache_hits;
  Shortage shortage;
  Block* block = pool.take(need, turn, shortage);
  if (!block) block = &take_or_wait(pool, need, Patience::none, turn, shortage);
  pool.counts.cache_hits = hits;
  block->state = State::set_aside;
  block->direct = false;
  pool.counts.set_aside += block->size;
  tickets_[index].block = block;
  tickets_[index].lent = false;
  ++filled_tickets_;
  record_reserved();
}

void Heap::arm_tickets(uint32_t owner) {
  Turn turn(mutex_);
  const std::thread::id thread = std::this_thread::get_id();
  for (Ticket& ticket : tickets_) {
    if (ticket.owner == owner)
      ticket.due = true, ticket.armed_on = thread;
    else if (ticket.armed_on == thread)
      ticket.armed_on = {};
  }
}

// The operator has run. If its ticket is unused and another's was borrowed, it makes that good.
void Heap::disarm_tickets(uint32_t owner) {
  Turn turn(mutex_);
  for (Ticket& own : tickets_) {
    if (own.owner != owner) continue;
    own.due = false, own.armed_on = {};
    for (Ticket& other : tickets_)
      if (own.block && other.lent && other.kind == own.kind && other.size <= own.size)
        other.block = std::exchange(own.block, nullptr), other.lent = false;
  }
}

// Returns the best ticket's block to the pool, for the request that follows under the same lock.
// Small temporaries leave the ticket alone while there is other room. Gives its owner, or 0.
uint32_t Heap::cash_ticket(Pool& pool, size_t size, bool last_resort, Turn& turn) {
  const std::thread::id thread = std::this_thread::get_id();
  const auto mine = [&](const Ticket& ticket) {
    return running_operator ? ticket.owner == running_operator : ticket.armed_on == thread;
  };
  const auto usable = [&](const Ticket& ticket) {
    if (!last_resort) return mine(ticket) && size <= ticket.size && size >= ticket.size / 2;
    return mine(ticket) || ticket.bearer == Bearer::anyone ||
           (ticket.bearer == Bearer::unnamed && ticket.due && !running_operator);
  };
  const auto rank = [&](const Ticket& ticket) {
    return std::tuple(!mine(ticket), ticket.size < size, ticket.size);
  };
  Ticket* best = nullptr;
  for (Ticket& ticket : tickets_)
    if (ticket.block && ticket.block->pool == &pool && usable(ticket))
      if (!best || rank(ticket) < rank(*best)) best = &ticket;
  if (!best) return 0;
  best->lent = !mine(*best);
  empty_ticket(*best, turn);
  return best->owner;
}

void Heap::empty_ticket(Ticket& ticket, Turn& turn) {
  Block* block = std::exchange(ticket.block, nullptr);
  if (!block) return;
  --filled_tickets_;
  block->pool->counts.set_aside -= block->size;
  block->pool->put(*block, turn);
}

}  // namespace holopool
