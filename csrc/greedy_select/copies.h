// What the CPU and CUDA share to find exact copies, and to put them last.
//
// Copies have the same residual until one of them is picked, so the first to be picked is the one
// with the highest lift. All the others can therefore be demoted at once, at any time.
#pragma once

#include <cstring>

#include "greedy_select/args.h"

namespace gridood {

// A vector's fingerprint is the sum of these over its dimensions, in any order.
template <class T>
GRIDOOD_INLINE uint32_t fingerprint_term(T feature, uint32_t dimension) {
  feature += 0;  // Makes the two zeros one.
  uint32_t words[2] = {};
  memcpy(words, &feature, sizeof feature);
  uint32_t bits = words[0] ^ (words[1] ^ words[1] >> 16) * 0x85ebca6bu;
  bits = (bits ^ bits >> 15 ^ (dimension + 1) * 0x9e3779b9u) * 0xc2b2ae35u;
  return bits ^ bits >> 15;
}

// A number as an integer of the same order.
GRIDOOD_INLINE uint64_t key_of(double number) {
  number += 0.0;  // Makes the two zeros one.
  uint64_t bits;
  memcpy(&bits, &number, sizeof bits);
  return bits >> 63 ? ~bits : bits | uint64_t{1} << 63;
}

GRIDOOD_INLINE double number_of(uint64_t key) {
  const uint64_t bits = key >> 63 ? key ^ uint64_t{1} << 63 : ~key;
  double number;
  memcpy(&number, &bits, sizeof number);
  return number;
}

// A copy competes with its finite gain squeezed, in order, into the numbers below -2^1008. No other
// gain lies there. That costs 8 of its bits, where subtracting a penalty could cost them all.
constexpr uint64_t kLowestKey = uint64_t{1} << 52;

GRIDOOD_INLINE double demoted(double gain) {
  return number_of(kLowestKey + (key_of(gain) >> 8));
}

// The gain to report for a pick, which may have been demoted.
template <class T>
GRIDOOD_INLINE T reported(double gain) {
  return held_in<T>(gain < -0x1p1008 ? number_of((key_of(gain) - kLowestKey) << 8) : gain);
}

}  // namespace gridood
