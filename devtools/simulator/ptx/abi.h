// What a translated module, which is C, shares with the simulator, which is C++.
#pragma once

#include <stdint.h>

#ifdef __cplusplus
namespace sim::ptx {
#endif

// The top byte of a generic address says what it points to. Device memory has none.
#define PTX_PRIVATE (UINT64_C(0x71) << 56)  // with a real pointer, to local memory or a parameter
#define PTX_SHARED (UINT64_C(0x72) << 56)   // with an offset into the block's shared memory
#define PTX_WINDOW (UINT64_C(0xFF) << 56)

enum { PTX_READ, PTX_WRITE, PTX_ATOMIC };  // as sim::Use
enum { PTX_RUNNING, PTX_AT_BARRIER, PTX_AT_WARP_SYNC, PTX_AT_ACTIVE_MASK, PTX_EXITED };

// Each load and store in the code has one. It remembers its last allocation and the run of adjacent
// bytes that it is on, so that most accesses cost two comparisons and no call.
typedef struct {
  uint64_t base, size;  // of the allocation
  uint64_t begin, end;  // of the run
  char* bytes;          // where the allocation's contents are
  void* touched;        // the ByteSet that takes the run when it ends
} Site;

// One launch, and the block that is running.
typedef struct Grid {
  uint32_t ctaid[3], nctaid[3], ntid[3];
  uint32_t dynamic_shared_size;
  uint64_t shared_size;
  char *shared, *parameters;
  uint64_t variables;  // the device address of the module's variables
  Site* sites;
  uint64_t votes;  // the sum of what the threads brought to the last barrier
  uint64_t polls;  // volatile and atomic accesses in this block
  void (*begin_run)(struct Grid*, Site*, int use, uint64_t address, uint64_t size);
  void (*print)(struct Grid*, uint64_t format, uint64_t arguments);
  void (*fail)(struct Grid*, int is_bad_address, const char* why);  // it does not return
} Grid;

// One thread of a block.
typedef struct {
  uint32_t tid[3], index;
  uint32_t state, resume_at;
  uint32_t mask;    // the lanes that it waits for; once released, those that came
  uint64_t offer;   // what it brings to a barrier or a warp operation
  uint64_t* warp;   // what each lane of its warp brought
  char* registers;  // only a kernel that ever waits keeps them here
} Lane;

typedef struct {
  uint32_t offset, size;
} Parameter;

typedef struct {
  const char* name;
  void (*run)(Grid*, Lane*);  // one thread, until it must wait or has finished
  uint32_t registers_size, parameter_count;
  const Parameter* parameters;
} Kernel;

typedef struct {
  const char* name;
  uint64_t offset, size;
} Variable;

// A translated library exports one, as `module`. Each list ends with an entry that has no name.
typedef struct {
  const Kernel* kernels;
  const Variable* variables;
  uint64_t variables_size;
  void (*initialise)(char* variables, uint64_t device_address);
  uint32_t static_shared_size, site_count;
} Module;

#ifdef __cplusplus
}  // namespace sim::ptx
#endif
