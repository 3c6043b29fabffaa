// Greedy DPP selection from features, on L_ij = q_i q_j (S_ij + ridge_i [i == j]).
// T is float64 for float64 features and float32 for the rest. Sums are in T.
//
// Items. ridge_i = max(ridge, relative_ridge * S_ii), and diagonal_i = S_ii + ridge_i. An item is
// usable if its mask is true, its quality is finite, and is_usable_norm holds for its squared norm.
// Other items are never picked, and nothing that they hold affects the rest.
//
// Quality. log q is 0 without `quality`, and `quality` itself if that holds no scores. For scores,
// log q = z (1 - diversity) / (2 diversity), with z = (score - mean) / deviation over the row's
// usable items, dividing by their count. z is 0 if their scores are all equal. Padding scores take
// no part in that, as weighing.h describes. log q, and its sum with a log residual, are float64.
//
// Steps. residual_i is diagonal_i less what the repelling items explain, as in Cholesky's method.
// Where ridge_i > 0 it is raised to ridge_i, which no exact residual is below. Where ridge_i = 0,
// an item whose residual is at most spent_share * diagonal_i is no candidate in this step.
// Each step takes the usable candidate, not yet picked, with the largest
//
//   gain = 2 log q_i + log residual_i
//
// and ties go to the lowest index. A row ends after its limit of picks, or at the first step with
// no candidate. Its remaining indices are -1, and their gains -inf.
//
// Given items count as earlier picks, oldest first, and are not reported. One is passed over if
// is_usable_norm fails, or if it would be no candidate. With a window, only the last window - 1
// picks repel (given ones included), so a residual can rise again.
//
// Copies. An item whose features equal those of any earlier pick or given item, even one outside
// the window, is taken only in a step that has no other candidate.
//
// Scores with diversity 0 mean top-k: usable items go by falling score, and their gains are z.
//
// A length scale of 0 stands for each row's own. Its usable items are listed in order, less those
// with a padding score and those that equal an earlier one in this list. sampled_place takes up to
// kSampleSize of them, and the length scale is the lower median of their distances, or else 1.
#pragma once

#include "common/numbers.h"

namespace gridood {

enum class Similarity : int32_t {
  cosine,  // x . y / (|x| |y|), and S_ii is exactly 1
  dot,     // x . y
  rbf,     // exp(-|x - y|^2 / (2 length_scale^2)), as accurate far from the origin as near it
};

// Lets another thread follow a call on the CPU, and end it early. Both are accessed atomically.
struct SelectionProgress {
  int64_t picks;    // made so far, over all rows
  int64_t stopped;  // Once this is set, the kernel returns soon, with its outputs unfinished.
};

struct GreedySelect {
  int64_t count, size, dims, picks;  // B, N, D, k. k may be above N.
  int64_t given_count;               // M, which may be 0
  int64_t window;                    // 0 for none, else from 1 to M + min(k, N) - 1
  Similarity similarity;
  double length_scale;           // above 0, or 0 for each row's own
  double ridge, relative_ridge;  // at least 0
  bool has_scores;               // whether `quality` holds scores, and not log q
  double diversity;              // from 0 to 1; read only with scores
  Dtype dtype;                   // of the features: float16, bfloat16, float32 or float64
  const void* features;          // (B, N, D)
  Numbers quality;               // (B, N), or null data
  const bool* mask;              // (B, N), or null
  const int64_t* limits;         // (B), or null. Each is clamped to [0, k].
  const void* given;             // (B, M, D) in T, or null
  int64_t* indices;              // (B, k)
  void* gains;                   // (B, k) in T
  SelectionProgress* progress;   // Null unless someone watches. CUDA ignores it.
  double* length_scales;         // (B), or null. Only for an RBF with a length scale of 0.
};

GRIDOOD_INLINE bool is_top_k(const GreedySelect& args) {
  return args.has_scores && args.diversity == 0;
}

// Where nothing repels, the picks are a ranking.
GRIDOOD_INLINE bool is_ranking(const GreedySelect& args) {
  return is_top_k(args) || args.window == 1;
}

GRIDOOD_INLINE bool finds_length_scale(const GreedySelect& args) {
  return args.similarity == Similarity::rbf && args.length_scale == 0 &&
         (!is_ranking(args) || args.length_scales);
}

constexpr int kSampleSize = 64, kSamplePairs = kSampleSize * (kSampleSize - 1) / 2;

// Where sample j stands among `count` items. Each has a stretch of its own, and an irregular place
// in it, since items often come in a repeating order.
GRIDOOD_INLINE int64_t sampled_place(int j, int64_t count) {
  if (count <= kSampleSize) return j;
  const int64_t first = j * count / kSampleSize, end = (j + 1) * count / kSampleSize;
  return first + (end - first) * (j * j * 40503 % 65536) / 65536;
}

// `value`, or the nearest number that leaves T room for a sum.
template <class T>
GRIDOOD_INLINE T held_in(double value) {
  const double largest = sizeof(T) == 4 ? 0x1p126 : 0x1p1022;
  return T(value < -largest ? -largest : value > largest ? largest : value);
}

// 1 / (2 length_scale^2)
template <class T>
GRIDOOD_INLINE T decay_for(double length_scale) {
  return held_in<T>(0.5 / length_scale / length_scale);
}

// False for a vector with a value that is not finite, or too long to square in T. Also false for a
// zero vector, which is padding, except under an RBF, where the origin is a point like any other.
template <class T>
GRIDOOD_INLINE bool is_usable_norm(T squared_norm, Similarity similarity) {
  const T smallest = sizeof(T) == 4 ? T(0x1p-100) : T(0x1p-1000);
  const T largest = sizeof(T) == 4 ? T(0x1p124) : T(0x1p1020);
  return squared_norm <= largest && (similarity == Similarity::rbf || squared_norm >= smallest);
}

// Without a ridge, a residual up to this share of its diagonal is rounding noise. `repelling` is
// how many picks and given items it has been reduced by.
template <class T>
GRIDOOD_INLINE T spent_share(int64_t repelling) {
  return T(32 + repelling / 2) * (sizeof(T) == 4 ? T(0x1p-23) : T(0x1p-52));
}

}  // namespace gridood
