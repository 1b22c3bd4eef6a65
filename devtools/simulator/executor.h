// Runs one launch of a translated kernel on the CPU, and notes each byte that it touches.
#pragma once

#include <array>
#include <csetjmp>

#include "machine.h"
#include "ptx/abi.h"

namespace sim {

// A kernel of a loaded module. CUfunction points to one.
struct Function {
  const ptx::Module* module;
  const ptx::Kernel* kernel;
  uint64_t variables;
  unsigned most_dynamic_shared;
};

struct KernelLaunch {
  const Function* function;
  std::array<uint32_t, 3> grid, block;
  uint32_t dynamic_shared_size;
  std::vector<char> parameters;
  int device;
};

// Blocks run one after another. In a block, each thread in turn runs until it has to wait.
class Executor : ptx::Grid {
 public:
  Executor(const KernelLaunch& launch, std::shared_ptr<const Step> step);
  void run();

 private:
  struct Touched {
    std::shared_ptr<Allocation> allocation;
    ByteSet bytes;
  };

  void run_blocks();
  void run_block();
  bool run_lanes();
  bool release_warps(uint32_t state);
  bool release_barrier();

  void start_run(ptx::Site& site, Use use, uint64_t address, uint64_t size);
  void end_run(const ptx::Site& site);
  bool find_allocation(ptx::Site& site, Use use, uint64_t address);
  const char* bytes_at(uint64_t address);
  void print_formatted(const char* format, const char* arguments);
  [[noreturn]] void stop(Status status, const char* why);

  const ptx::Kernel& kernel_;
  const int device_;
  const std::shared_ptr<const Step> step_;
  std::vector<char> parameters_, shared_, registers_;
  std::vector<ptx::Site> sites_;
  std::vector<ptx::Lane> lanes_;
  std::vector<uint64_t> offers_;
  std::map<std::pair<uint64_t, Use>, Touched> touched_;  // by the allocation's `made_at`
  // A failure leaves the kernel's C frames by longjmp, so no frame above them may own anything.
  std::jmp_buf on_failure_;
};

}  // namespace sim
