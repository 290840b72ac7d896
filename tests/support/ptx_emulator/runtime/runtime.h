// What translated kernels see. It includes nothing, and nearly everything is out of line,
// because g++ reads and optimizes this once for every kernel.
#pragma once

using u8 = unsigned char;
using u16 = unsigned short;
using u32 = unsigned int;
using u64 = unsigned long;
using u128 = unsigned __int128;
using s8 = signed char;
using s16 = short;
using s32 = int;
using s64 = long;
using s128 = __int128;
using f32 = float;
using f64 = double;

#define BIT_CAST __builtin_bit_cast
#define PURE __attribute__((const))

// NaN as a float of any width, and far out of range as an index.
#define POISON_u64 0x7ffd7ffd7ffd7ffdul
#define POISON_u32 0x7ffd7ffdu
#define POISON_u16 0x7ffd
#define POISON_u8 0xfd
#define POISON_bool true
#define POISON_f32 BIT_CAST(f32, POISON_u32)
#define POISON_f64 BIT_CAST(f64, POISON_u64)

// Shared and local variables lie far apart, so that overrunning one never reaches the next.
#define VARIABLE_SHIFT 22
#define VARIABLE_ADDRESS(number) ((number + 1ul) << VARIABLE_SHIFT)
#define SHARED_WINDOW (1ul << 62)
#define LOCAL_WINDOW (1ul << 61)

struct Region {
    u64 start, size;
};

#define DYNAMIC_SIZE 0xffffffffu

// Each list ends with an entry of size zero.
struct Program {
    void (*run)(u8 *parameters);
    const Region *globals;
    const u32 *shared_sizes, *local_sizes;
};

// threads.cpp

extern u32 thread_index, block_index, block_size, grid_size, dynamic_shared_size;

struct VoteCounts {
    u32 yes, no;
};
struct Shuffled {
    u32 value;
    bool in_range;
};
enum ShuffleMode { UP, DOWN, BFLY, IDX };

[[noreturn]] void fault(const char *reason, int line);
[[noreturn]] void exit_thread();
VoteCounts sync_block(u32 barrier, bool vote, bool aligned, int line);
VoteCounts ballot(u32 mask, bool vote, int line);
u32 matching_lanes(u32 mask, u64 value, int line);
Shuffled shuffle(ShuffleMode mode, u32 value, u32 lane_operand, u32 limits, u32 mask, int line);
void multiply_f16(u32 upper, u32 lower, u32 column, f32 *sums, int line);
void load_matrices(u64 row_address, u32 *words, int line);

// memory.cpp

u8 *global_at(u64 address, u32 size, int line);
u8 *shared_at(u64 address, u32 size, int line);
u8 *local_at(u64 address, u32 size, int line);
u8 *generic_at(u64 address, u32 size, int line);
void poison_local(u32 number);
void start_copy(u64 target, u64 source, u32 size, int line);
void commit_copies();
void wait_for_copies(u32 pending_group_count);

// arithmetic.cpp

enum Rounding { rn, rz, rm, rp };
enum Operation { ADD, SUB, MUL, DIV, FMA, RCP, SQRT };

PURE f32 rounded_f32(Operation operation, Rounding rounding, f32 a, f32 b, f32 c);
PURE f64 rounded_f64(Operation operation, Rounding rounding, f64 a, f64 b, f64 c);
PURE f32 narrow_to_f32(long double value, Rounding rounding);
PURE f64 narrow_to_f64(long double value, Rounding rounding);
PURE u16 narrow_to_half(f64 value, Rounding rounding);
PURE f64 widen_half(u16 bits);
PURE f64 saturate(f64 value);
PURE f64 float_min(f64 a, f64 b);
PURE f64 float_max(f64 a, f64 b);
PURE u64 float_to_integer(f64 value, int width, bool is_signed);
PURE u64 clamp_integer(s128 value, int width, bool is_signed);
PURE u32 bit_length(u64 value);
PURE u64 reverse_bits(u64 value);
PURE u64 extract_u64(u64 value, u32 start, u32 length);
PURE s64 extract_s64(s64 value, u32 start, u32 length);
PURE u64 insert_field(u64 field, u64 into, u32 start, u32 length);
PURE u32 permute_bytes(u32 low, u32 high, u32 selectors);
PURE u32 look_up_bits(u32 a, u32 b, u32 c, u32 table);
u64 div_u64(u64 a, u64 b, int line);
u64 rem_u64(u64 a, u64 b, int line);
s64 div_s64(s64 a, s64 b, int line);
s64 rem_s64(s64 a, s64 b, int line);
PURE f32 flush(f32 value);
