// The instructions whose results differ from C++'s operators.
#include <algorithm>
#include <cfenv>
#include <cmath>

#include "runtime.h"

namespace {

// Operands and result pass through volatiles, which keeps the work between the two mode changes.
template <class Float, class Compute> Float under(Rounding rounding, Compute compute) {
    const int modes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
    std::fesetround(modes[rounding]);
    volatile Float result = compute();
    std::fesetround(FE_TONEAREST);
    return result;
}

template <class Float>
Float rounded(Operation operation, Rounding rounding, Float first, Float second, Float third) {
    volatile Float a = first, b = second, c = third;
    return under<Float>(rounding, [&]() -> Float {
        switch (operation) {
        case ADD: return a + b;
        case SUB: return a - b;
        case MUL: return a * b;
        case DIV: return a / b;
        case FMA: return std::fma(Float(a), Float(b), Float(c));
        case RCP: return 1 / a;
        default: return std::sqrt(Float(a));
        }
    });
}

template <class Float> Float narrow(long double value, Rounding rounding) {
    volatile long double wide = value;
    return under<Float>(rounding, [&] { return Float(wide); });
}

u64 low_bits(u32 count) { return count < 64 ? (1ul << count) - 1 : ~0ul; }

void check_divisor(u64 divisor, int line) {
    if (divisor == 0) fault("integer division by zero", line);
}

} // namespace

f32 rounded_f32(Operation operation, Rounding rounding, f32 a, f32 b, f32 c) {
    return rounded(operation, rounding, a, b, c);
}

f64 rounded_f64(Operation operation, Rounding rounding, f64 a, f64 b, f64 c) {
    return rounded(operation, rounding, a, b, c);
}

f32 narrow_to_f32(long double value, Rounding rounding) { return narrow<f32>(value, rounding); }

f64 narrow_to_f64(long double value, Rounding rounding) { return narrow<f64>(value, rounding); }

u16 narrow_to_half(f64 value, Rounding rounding) {
    const int infinity = 0x7c00;
    if (std::isnan(value)) return 0x7fff;
    const bool negative = std::signbit(value);
    const u16 sign = negative ? 0x8000 : 0;
    if (std::isinf(value)) return sign | infinity;
    const bool outward = rounding == (negative ? rm : rp);
    const int exponent = std::max(std::ilogb(value), -14);
    const f64 steps = std::ldexp(std::fabs(value), 10 - exponent);
    const int whole = rounding == rn ? std::rint(steps) : outward ? std::ceil(steps) : steps;
    // The leading bit of a normal number carries into the exponent field.
    const int magnitude = ((exponent + 14) << 10) + whole;
    return sign | std::min(magnitude, rounding == rn || outward ? infinity : infinity - 1);
}

f64 widen_half(u16 bits) {
    const int exponent = bits >> 10 & 31, fraction = bits & 1023;
    f64 magnitude = exponent ? (fraction + 1024) * 0x1p-25 * (1u << exponent) : fraction * 0x1p-24;
    if (exponent == 31) magnitude = fraction ? NAN : INFINITY;
    return bits >> 15 ? -magnitude : magnitude;
}

f32 flush(f32 value) { return std::fabs(value) < 0x1p-126f ? std::copysign(0.0f, value) : value; }

f64 saturate(f64 value) { return value > 0 ? std::min(value, 1.0) : 0; }

f64 float_min(f64 a, f64 b) { return a < b || b != b || (a == b && std::signbit(a)) ? a : b; }

f64 float_max(f64 a, f64 b) { return a > b || b != b || (a == b && std::signbit(b)) ? a : b; }

u64 clamp_integer(s128 value, int width, bool is_signed) {
    const s128 limit = s128(1) << (width - is_signed);
    return std::clamp<s128>(value, is_signed ? -limit : 0, limit - 1);
}

u64 float_to_integer(f64 value, int width, bool is_signed) {
    if (std::isnan(value)) return width == 64 ? 1ul << 63 : 0;
    if (std::fabs(value) < 0x1p63) return clamp_integer(s64(value), width, is_signed);
    return clamp_integer(s128(std::clamp(value, -0x1p65, 0x1p65)), width, is_signed);
}

u32 bit_length(u64 value) { return value ? 64 - __builtin_clzl(value) : 0; }

u64 reverse_bits(u64 value) {
    u64 reversed = 0;
    for (int bit = 0; bit < 64; bit++) reversed = reversed << 1 | (value >> bit & 1);
    return reversed;
}

u64 extract_u64(u64 value, u32 start, u32 length) {
    return start < 64 ? value >> start & low_bits(length) : 0;
}

s64 extract_s64(s64 value, u32 start, u32 length) {
    if (length == 0) return 0;
    const u32 unused = 64 - std::min(length, 64u);
    return s64(u64(value >> std::min(start, 63u)) << unused) >> unused;
}

u64 insert_field(u64 field, u64 into, u32 start, u32 length) {
    if (start >= 64) return into;
    const u64 mask = low_bits(length) << start;
    return (into & ~mask) | (field << start & mask);
}

u32 permute_bytes(u32 low, u32 high, u32 selectors) {
    const u64 bytes = u64(high) << 32 | low;
    u32 result = 0;
    for (int place = 0; place < 4; place++) {
        const u32 selector = selectors >> 4 * place;
        const s8 byte = bytes >> 8 * (selector & 7);
        result |= u32(u8(selector & 8 ? byte >> 7 : byte)) << 8 * place;
    }
    return result;
}

u32 look_up_bits(u32 a, u32 b, u32 c, u32 table) {
    u32 result = 0;
    for (int row = 0; row < 8; row++)
        if (table >> row & 1) result |= (row & 4 ? a : ~a) & (row & 2 ? b : ~b) & (row & 1 ? c : ~c);
    return result;
}

u64 div_u64(u64 a, u64 b, int line) {
    check_divisor(b, line);
    return a / b;
}

u64 rem_u64(u64 a, u64 b, int line) {
    check_divisor(b, line);
    return a % b;
}

// Dividing the lowest integer by -1 would raise SIGFPE on the host.
s64 div_s64(s64 a, s64 b, int line) {
    check_divisor(b, line);
    return b == -1 ? -u64(a) : a / b;
}

s64 rem_s64(s64 a, s64 b, int line) {
    check_divisor(b, line);
    return b == -1 ? 0 : a % b;
}
