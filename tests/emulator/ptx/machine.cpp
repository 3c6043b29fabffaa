// The instructions that are more than one C++ expression.
#include "ptx/machine.h"

#include <algorithm>
#include <cfenv>
#include <cmath>

namespace ptx {
namespace {

// Rounds towards zero, and sets the last bit if that lost anything. Rounding the result to fewer
// bits is then the same as rounding `x` once.
float round_to_odd(double x) {
  const auto nearest = static_cast<float>(x);
  if (nearest == x) return nearest;
  const uint32_t towards_zero = __builtin_bit_cast(uint32_t, nearest) - (fabs(nearest) > fabs(x));
  return __builtin_bit_cast(float, towards_zero | 1);
}

uint64_t low_bits(int count) {
  return count < 64 ? (uint64_t{1} << count) - 1 : ~uint64_t{0};
}

}  // namespace

size_t shared_bytes;

uint64_t shared_window() {
  return reinterpret_cast<uint64_t>(emulator::block_memory) - kSharedBase;
}

void* shared_at(uint32_t address, uint32_t bytes, int line) {
  if (address < kSharedBase || size_t{address - kSharedBase} + bytes > shared_bytes) {
    fault("a shared access out of bounds", line);
  }
  if (address & (bytes - 1)) fault("a misaligned access", line);
  return reinterpret_cast<void*>(shared_window() + address);
}

void* memory_at(uint64_t address, uint32_t bytes, int line) {
  if (address & (bytes - 1)) fault("a misaligned access", line);
  // Only this file has AddressSanitizer's checks, so it reads both ends for the caller.
  const auto* const ends = reinterpret_cast<const volatile char*>(address);
  ends[0], ends[bytes - 1];
  return reinterpret_cast<void*>(address);
}

void set_rounding(Rounding rounding) {
  constexpr int kModes[] = {FE_TONEAREST, FE_TOWARDZERO, FE_DOWNWARD, FE_UPWARD};
  fesetround(kModes[static_cast<int>(rounding)]);
}

float flush(float x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0f, x) : x;
}

double flush(double x) {
  return std::fpclassify(x) == FP_SUBNORMAL ? std::copysign(0.0, x) : x;
}

double saturate(double x) {
  return x > 0 ? std::min(x, 1.0) : 0;
}

double coarse(double x, int bits) {
  return __builtin_bit_cast(double, __builtin_bit_cast(uint64_t, x) & ~low_bits(52 - bits));
}

uint64_t to_integer(double x, int bits, bool is_signed, bool wide) {
  if (std::isnan(x)) return wide ? uint64_t{1} << (bits - 1) : 0;
  const uint64_t largest = low_bits(bits - is_signed);
  if (x >= static_cast<double>(largest)) return largest;
  if (x >= 0) return static_cast<uint64_t>(x);
  return is_signed ? static_cast<int64_t>(std::max(x, -1.0 - largest)) : 0;
}

double from_f16(uint16_t bits) {
  return static_cast<float>(__builtin_bit_cast(_Float16, bits));
}

double from_bf16(uint16_t bits) {
  return __builtin_bit_cast(float, uint32_t{bits} << 16);
}

uint16_t to_f16(double x) {
  if (std::isnan(x)) return 0x7fff;
  return __builtin_bit_cast(uint16_t, static_cast<_Float16>(round_to_odd(x)));
}

uint16_t to_bf16(double x) {
  if (std::isnan(x)) return 0x7fff;
  const auto bits = __builtin_bit_cast(uint32_t, round_to_odd(x));
  return (bits + 0x7fff + (bits >> 16 & 1)) >> 16;
}

uint64_t reverse_bits(uint64_t bits) {
  uint64_t reversed = 0;
  for (int i = 0; i < 64; ++i) reversed |= (bits >> i & 1) << (63 - i);
  return reversed;
}

uint64_t extract_bits(uint64_t value, int start, int length, bool is_signed) {
  const uint64_t kept = low_bits(std::min(length, std::max(0, 64 - start)));
  const bool negative = is_signed && length > 0 && value >> std::min(start + length - 1, 63) & 1;
  return (value >> std::min(start, 63) & kept) | (negative ? ~kept : 0);
}

uint64_t insert_bits(uint64_t field, uint64_t base, int start, int length) {
  if (start >= 64) return base;
  const uint64_t place = low_bits(length) << start;
  return (base & ~place) | (field << start & place);
}

uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors) {
  uint32_t result = 0;
  for (int i = 0; i < 4; ++i, selectors >>= 4) {
    const uint32_t byte = (uint64_t{high} << 32 | low) >> 8 * (selectors & 7) & 0xff;
    result |= (selectors & 8 ? (byte >> 7) * 0xff : byte) << 8 * i;  // 8 asks for the sign alone.
  }
  return result;
}

int lane() {
  return emulator::thread_index.x % 32;
}

void need_whole_warp(uint32_t mask, int line) {
  if (mask != ~0u) fault("only whole warps are emulated, but the mask leaves lanes out", line);
}

int source_lane(Shuffle mode, uint32_t offset, uint32_t limits) {
  const int step = offset & 31, segment = limits >> 8 & 31, first = lane() & segment;
  const int bound = first | (limits & 31 & ~segment);
  if (mode == Shuffle::up) return lane() - step >= bound ? lane() - step : -1;
  const int source = mode == Shuffle::down   ? lane() + step
                     : mode == Shuffle::bfly ? lane() ^ step
                                             : first | (step & ~segment);
  return source <= bound ? source : -1;
}

uint32_t shuffle(uint32_t value, int source) {
  return emulator::shuffle_xor(value, source < 0 ? 0 : source ^ lane());
}

uint32_t ballot(bool vote) {
  uint32_t votes = uint32_t{vote} << lane();
  for (int mask = 1; mask < 32; mask *= 2) votes |= emulator::shuffle_xor(votes, mask);
  return votes;
}

}  // namespace ptx
