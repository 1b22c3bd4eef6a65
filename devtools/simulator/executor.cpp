#include "executor.h"

#include <cstring>

namespace sim {

using namespace ptx;

constexpr char kNotCleared = char(0xA5);

Executor::Executor(const KernelLaunch& launch, std::shared_ptr<const Step> step)
    : Grid{},
      kernel_(*launch.function->kernel),
      device_(launch.device),
      step_(std::move(step)),
      parameters_(launch.parameters),
      shared_(launch.function->module->static_shared_size + launch.dynamic_shared_size),
      sites_(launch.function->module->site_count) {
  std::copy_n(launch.grid.begin(), 3, nctaid);
  std::copy_n(launch.block.begin(), 3, ntid);
  dynamic_shared_size = launch.dynamic_shared_size;
  shared_size = shared_.size();
  shared = shared_.data();
  parameters = parameters_.data();
  variables = launch.function->variables;
  sites = sites_.data();
  begin_run = [](Grid* grid, Site* site, int use, uint64_t address, uint64_t size) {
    static_cast<Executor*>(grid)->start_run(*site, Use(use), address, size);
  };
  print = [](Grid* grid, uint64_t format, uint64_t arguments) {
    auto& self = *static_cast<Executor*>(grid);
    self.print_formatted(self.bytes_at(format), arguments ? self.bytes_at(arguments) : nullptr);
  };
  fail = [](Grid* grid, int is_bad_address, const char* why) {
    static_cast<Executor*>(grid)->stop(is_bad_address ? kIllegalAddress : kLaunchFailure, why);
  };

  const uint32_t count = ntid[0] * ntid[1] * ntid[2];
  registers_.resize(size_t(count) * kernel_.registers_size);
  offers_.resize(count + 32);
  for (uint32_t index = 0; index < count; ++index) {
    Lane& lane = lanes_.emplace_back();
    lane.index = index;
    lane.tid[0] = index % ntid[0];
    lane.tid[1] = index / ntid[0] % ntid[1];
    lane.tid[2] = index / ntid[0] / ntid[1];
    lane.warp = &offers_[index / 32 * 32];
    lane.registers = registers_.data() + size_t(index) * kernel_.registers_size;
  }
}

void Executor::run() {
  if (machine.kernel_failure) return;  // its input may be the failed kernel's output
  run_blocks();
  if (!machine.checks) return;
  for (const Site& site : sites_) end_run(site);
  for (auto& [key, touched] : touched_)
    machine.access(*touched.allocation, {step_, key.second, std::move(touched.bytes)});
}

void Executor::run_blocks() {
  if (setjmp(on_failure_)) return;
  for (ctaid[2] = 0; ctaid[2] < nctaid[2]; ++ctaid[2])
    for (ctaid[1] = 0; ctaid[1] < nctaid[1]; ++ctaid[1])
      for (ctaid[0] = 0; ctaid[0] < nctaid[0]; ++ctaid[0]) run_block();
}

void Executor::run_block() {
  polls = 0;
  std::fill(shared_.begin(), shared_.end(), kNotCleared);
  if (!kernel_.registers_size) {  // the kernel never waits
    for (Lane& lane : lanes_) kernel_.run(this, &lane);
    return;
  }
  for (Lane& lane : lanes_) {
    lane.state = PTX_RUNNING;
    lane.resume_at = 0;
  }
  for (bool can_go_on = true; can_go_on;) {
    const bool some_yielded = run_lanes();
    can_go_on = release_warps(PTX_AT_WARP_SYNC) || some_yielded ||
                release_warps(PTX_AT_ACTIVE_MASK) || release_barrier();
  }
}

// Returns whether any lane only gave up its turn, as it does before a volatile access.
bool Executor::run_lanes() {
  bool some_yielded = false;
  for (Lane& lane : lanes_) {
    if (lane.state != PTX_RUNNING) continue;
    lane.state = PTX_EXITED;  // unless it says otherwise
    kernel_.run(this, &lane);
    some_yielded |= lane.state == PTX_RUNNING;
  }
  return some_yielded;
}

// At a warp operation, a lane goes on once all the live lanes of its mask are at one too. At
// `activemask` it goes on with the lanes that have reached the same instruction.
bool Executor::release_warps(uint32_t state) {
  bool any = false;
  for (Lane& lane : lanes_) {
    if (lane.state != state) continue;
    Lane* warp = &lanes_[lane.index / 32 * 32];
    const size_t count = std::min<size_t>(32, lanes_.size() - warp->index);
    uint32_t arrived = 0, live = 0;
    for (size_t i = 0; i < count; ++i) {
      const bool same = state == PTX_AT_WARP_SYNC ? warp[i].mask == lane.mask
                                                  : warp[i].resume_at == lane.resume_at;
      arrived |= uint32_t(warp[i].state == state && same) << i;
      live |= uint32_t(warp[i].state != PTX_EXITED) << i;
    }
    if (state == PTX_AT_WARP_SYNC && (lane.mask & live & ~arrived)) continue;
    for (size_t i = 0; i < count; ++i) {
      if (!(arrived >> i & 1)) continue;
      lane.warp[i] = warp[i].offer;
      warp[i].mask = arrived;
      warp[i].state = PTX_RUNNING;
    }
    any = true;
  }
  return any;
}

bool Executor::release_barrier() {
  bool any = false;
  votes = 0;
  for (Lane& lane : lanes_) {
    if (lane.state == PTX_AT_WARP_SYNC)
      stop(kLaunchFailure, "a deadlock: a warp operation waits for a lane that never comes");
    if (lane.state != PTX_AT_BARRIER) continue;
    lane.state = PTX_RUNNING;
    votes += lane.offer;
    any = true;
  }
  return any;
}

void Executor::start_run(Site& site, Use use, uint64_t address, uint64_t size) {
  end_run(site);
  site.begin = site.end = 0;
  if (address - site.base >= site.size && !find_allocation(site, use, address))
    stop(kIllegalAddress,
         "an access to memory that is not CUDA's, or was freed, or is another device's with no "
         "peer access");
  if (address + size > site.base + site.size)
    stop(kIllegalAddress, "an access past the end of an allocation");
  site.begin = address;
  site.end = address + size;
}

void Executor::end_run(const Site& site) {
  if (machine.checks && site.end)
    static_cast<ByteSet*>(site.touched)->add(site.begin - site.base, site.end - site.base);
}

bool Executor::find_allocation(Site& site, Use use, uint64_t address) {
  const auto found = machine.allocation_seen_by(*step_, reinterpret_cast<void*>(address));
  if (!found || !machine.reaches(device_, *found)) return false;
  Touched& touched = touched_[{found->made_at, use}];
  touched.allocation = found;
  site = {uint64_t(found->device_address), found->size, 0, 0, found->backing, &touched.bytes};
  return true;
}

const char* Executor::bytes_at(uint64_t address) {
  if ((address & PTX_WINDOW) == PTX_PRIVATE) return reinterpret_cast<char*>(address - PTX_PRIVATE);
  if ((address & PTX_WINDOW) == PTX_SHARED) return shared + uint32_t(address);
  Site site{};
  start_run(site, Use::read, address, 1);
  end_run(site);
  return site.bytes + (address - site.base);
}

// A kernel's printf. Its arguments lie in one buffer, each aligned to its own size.
void Executor::print_formatted(const char* format, const char* arguments) {
  size_t offset = 0;
  const auto next = [&](auto value) {
    offset = (offset + sizeof value - 1) / sizeof value * sizeof value + sizeof value;
    memcpy(&value, arguments + offset - sizeof value, sizeof value);
    return value;
  };
  for (size_t length; *format; format += length) {
    if ((length = strcspn(format, "%"))) {
      fwrite(format, 1, length, stdout);
      continue;
    }
    char field[32] = {};
    length = 2 + strspn(format + 1, "#0123456789 +-.hl");
    const char type = format[length - 1];
    if (!type || length >= sizeof field || !strchr("%sdiouxXcpeEfFgGaA", type))
      stop(kLaunchFailure, "a printf format that the simulator does not know");
    memcpy(field, format, length);
    if (type == '%')
      putchar('%');
    else if (type == 's')
      printf(field, bytes_at(next(uint64_t{})));
    else if (strchr("eEfFgGaA", type))
      printf(field, next(double{}));
    else if (type == 'p' || strchr(field, 'l'))
      printf(field, next(uint64_t{}));
    else
      printf(field, next(int{}));
  }
  fflush(stdout);
}

void Executor::stop(Status status, const char* why) {
  machine.fail_kernel(status, std::string("the kernel ") + kernel_.name + " failed: " + why);
  longjmp(on_failure_, 1);
}

}  // namespace sim
