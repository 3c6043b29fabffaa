// What translated PTX runs on. It includes almost nothing, so that translations compile quickly.
#pragma once

#include "emulator.h"

namespace ptx {

// A member for each PTX type.
union Register {
  uint64_t u64, b64;
  uint32_t u32, b32;
  uint16_t u16, b16, halves[2];
  uint8_t u8, b8;
  int64_t s64;
  int32_t s32;
  int16_t s16;
  int8_t s8;
  double f64;
  float f32;
  bool pred;
};

// A static one of these hands a translated kernel to the stand-in for libcudart.
struct Entry {
  Entry(const char* name, void (*body)(void* const* parameters), unsigned most_threads);
};

// Names the running kernel and the line of its PTX, and aborts.
[[noreturn]] void fault(const char* problem, int line);

constexpr uint32_t kSharedBase = 1024;  // Not zero, so that a null shared address faults.
extern size_t shared_bytes;             // Of the running kernel.
// A shared address plus this is the host's address.
uint64_t shared_window();
// These check an access's bounds and alignment.
void* shared_at(uint32_t address, uint32_t bytes, int line);
void* memory_at(uint64_t address, uint32_t bytes, int line);

enum class Rounding { nearest, zero, down, up };
void set_rounding(Rounding);
// Subnormal numbers become zero.
float flush(float);
double flush(double);
// To [0, 1], with NaN as 0.
double saturate(double);
// Keeps only so many bits of the fraction.
double coarse(double, int bits);
// Clamps a whole number. NaN gives 0, or the top bit alone if either type is `wide`, of 64 bits.
uint64_t to_integer(double, int bits, bool is_signed, bool wide);
double from_f16(uint16_t), from_bf16(uint16_t);
uint16_t to_f16(double), to_bf16(double);

uint64_t reverse_bits(uint64_t);
uint64_t extract_bits(uint64_t value, int start, int length, bool is_signed);
uint64_t insert_bits(uint64_t field, uint64_t base, int start, int length);
uint32_t permute_bytes(uint32_t low, uint32_t high, uint32_t selectors);

enum class Shuffle { up, down, bfly, idx };
int lane();
void need_whole_warp(uint32_t mask, int line);
// Negative if that lane is out of range, and then shuffle() returns the caller's own value.
int source_lane(Shuffle, uint32_t offset, uint32_t limits);
uint32_t shuffle(uint32_t value, int source);
uint32_t ballot(bool vote);

}  // namespace ptx
