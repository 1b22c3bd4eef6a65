// What translated code is written in. Every register is 64 bits of storage, and an instruction's
// type says how to read it.
#include <fenv.h>

#include "abi.h"

typedef uint8_t u8;
typedef uint16_t u16;
typedef uint32_t u32;
typedef uint64_t u64;
typedef unsigned __int128 u128;
typedef int8_t s8;
typedef int16_t s16;
typedef int32_t s32;
typedef int64_t s64;
typedef __int128 s128;
typedef float f32;
typedef double f64;

#define INLINE static inline __attribute__((always_inline))

// Floating point

#define REINTERPRET(From, To, x) \
  ((union {                      \
     From from;                  \
     To to;                      \
   }){x}                         \
       .to)
INLINE f32 from_f32(u32 bits) { return REINTERPRET(u32, f32, bits); }
INLINE f64 from_f64(u64 bits) { return REINTERPRET(u64, f64, bits); }
INLINE u32 to_f32(f32 x) { return REINTERPRET(f32, u32, x); }
INLINE u64 to_f64(f64 x) { return REINTERPRET(f64, u64, x); }

// The 16-bit types are computed as doubles, since few C compilers have them.
INLINE f64 from_bf16(u16 bits) { return from_f32((u32)bits << 16); }

static inline f64 from_f16(u16 bits) {
  const u32 sign = (u32)(bits & 0x8000) << 16, rest = bits & 0x7FFF;
  if (rest >= 0x7C00) return from_f32(sign | 0x7F800000 | rest << 13);
  return from_f32(sign | rest << 13) * 0x1p112;
}

static inline u16 to_16_bits(f64 x, int fraction_bits, int bias, int rounding) {
  const u32 sign = __builtin_signbit(x) ? 0x8000 : 0, infinity = (2 * bias + 1) << fraction_bits;
  if (x != x) return 0x7FFF;
  if (x == 0 || __builtin_isinf(x)) return sign | (x == 0 ? 0 : infinity);
  const int least = 1 - bias, exponent = __builtin_ilogb(x) < least ? least : __builtin_ilogb(x);
  const f64 scaled = __builtin_ldexp(__builtin_fabs(x), fraction_bits - exponent);
  const int nearest = rounding == FE_TONEAREST, away = rounding == (sign ? FE_DOWNWARD : FE_UPWARD);
  const f64 whole = nearest ? __builtin_rint(scaled) : away ? __builtin_ceil(scaled) : (u32)scaled;
  const u32 bits = ((u32)(exponent - least) << fraction_bits) + (u32)whole;
  return sign | (bits < infinity ? bits : nearest || away ? infinity : infinity - 1);
}
#define to_f16(x, rounding) to_16_bits(x, 10, 15, rounding)
#define to_bf16(x, rounding) to_16_bits(x, 7, 127, rounding)

// The bits of a number, with a subnormal one flushed to zero.
INLINE u64 flush(u64 bits, u64 exponent_mask, u64 sign_mask) {
  return bits & exponent_mask ? bits : bits & sign_mask;
}

// A volatile read or write cannot move past the call that sets the rounding mode.
#define LATE(x)                        \
  ({                                   \
    volatile __typeof__(x) late = (x); \
    late;                              \
  })
#define ROUNDED(rounding, Type, x) \
  ({                               \
    fesetround(rounding);          \
    volatile Type rounded = (x);   \
    fesetround(FE_TONEAREST);      \
    rounded;                       \
  })

// A NaN loses to a number, and -0 is below +0.
#define MINIMUM(a, b) ((a) != (a) || (b) < (a) || ((a) == (b) && __builtin_signbit(b)) ? (b) : (a))
#define MAXIMUM(a, b) ((a) != (a) || (b) > (a) || ((a) == (b) && __builtin_signbit(a)) ? (b) : (a))

// Integers

INLINE u64 ones(u32 count) { return count >= 64 ? ~0ull : (1ull << count) - 1; }
INLINE s128 clamp(s128 x, s128 low, s128 high) { return x < low ? low : x > high ? high : x; }

static inline u64 reverse_bits(u64 x, int count) {
  u64 reversed = 0;
  for (; count--; x >>= 1) reversed = reversed << 1 | (x & 1);
  return reversed;
}

static inline u32 permute_bytes(u64 low, u64 high, u32 selectors) {
  u32 result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const u8 byte = (high << 32 | low) >> 8 * (selectors & 7);
    result |= (u32)(u8)(selectors & 8 ? (s8)byte >> 7 : byte) << 8 * i;
  }
  return result;
}

static inline u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
  u32 result = 0;
  for (int row = 0; row < 8; ++row)
    if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
  return result;
}

// Memory

INLINE char* in_private(u64 address) { return (char*)(address - PTX_PRIVATE); }

INLINE char* in_local(Grid* g, char* memory, u64 memory_size, u64 address, u64 size) {
  const u64 offset = in_private(address) - memory;
  if (offset > memory_size || offset + size > memory_size)
    g->fail(g, 1, "an access outside local memory");
  return memory + offset;
}

INLINE char* in_shared(Grid* g, u32 offset, u64 size) {
  if (offset + size > g->shared_size) g->fail(g, 1, "an access outside shared memory");
  if (offset & (size - 1)) g->fail(g, 1, "a misaligned access");
  return g->shared + offset;
}

INLINE char* in_global(Grid* g, int number, int use, u64 address, u64 size) {
  Site* site = g->sites + number;
  if (address & (size - 1)) g->fail(g, 1, "a misaligned access");
  if (address < site->begin || address > site->end || address + size > site->base + site->size)
    g->begin_run(g, site, use, address, size);
  else if (address + size > site->end)
    site->end = address + size;
  return site->bytes + (address - site->base);
}

static inline char* in_generic(Grid* g, int number, int use, u64 address, u64 size) {
  if ((address & PTX_WINDOW) == PTX_PRIVATE) return in_private(address);
  if ((address & PTX_WINDOW) == PTX_SHARED) return in_shared(g, address, size);
  return in_global(g, number, use, address, size);
}

// Blocks run one at a time with the host held still, so a wait for either would never end.
INLINE void count_poll(Grid* g) {
  if (++g->polls > 1 << 25)
    g->fail(g, 0, "it seems to spin, waiting for another block or the host");
}

// Warps

static inline u32 ballot(const Lane* t) {
  u32 bits = 0;
  for (int lane = 0; lane < 32; ++lane) bits |= (u32)(t->mask >> lane & 1 && t->warp[lane]) << lane;
  return bits;
}

static inline u32 lanes_that_match(const Lane* t) {
  u32 bits = 0;
  for (int lane = 0; lane < 32; ++lane)
    bits |= (u32)(t->mask >> lane & 1 && t->warp[lane] == t->offer) << lane;
  return bits;
}

// The lane that a shuffle reads, or -1 if that is out of range.
enum { SHUFFLE_up, SHUFFLE_down, SHUFFLE_bfly, SHUFFLE_idx };
static inline int shuffle_source(int mode, int lane, int operand, int limits) {
  const int segment = limits >> 8 & 31, first = lane & segment;
  const int bound = first | (limits & 31 & ~segment), by = operand & 31;
  if (mode == SHUFFLE_up) return lane - by >= bound ? lane - by : -1;
  const int source = mode == SHUFFLE_down   ? lane + by
                     : mode == SHUFFLE_bfly ? lane ^ by
                                            : first | (by & ~segment);
  return source <= bound ? source : -1;
}
