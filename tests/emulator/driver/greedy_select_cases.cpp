// greedy_select against Cholesky's method in long double. On the emulator's card, up to 128 items
// take the whole Gram matrix, more take shortlists of 32, and a window or few picks take steps.
// Cosines and dot products keep directions from 8 items for each dimension on.
#include <algorithm>
#include <numeric>

#include "harness.h"

namespace driver {
namespace {

using gridood::Similarity;
using Vector = std::vector<Exact>;
constexpr Dtype f32 = Dtype::float32, f64 = Dtype::float64;
constexpr Similarity kSimilarities[] = {Similarity::cosine, Similarity::dot, Similarity::rbf};

Exact dot(const Vector& x, const Vector& y) {
  return std::inner_product(x.begin(), x.end(), y.begin(), Exact{0});
}

struct Problem {
  gridood::GreedySelect args = {};
  Dtype wide;
  Array features, given, quality;
  std::vector<char> mask;
  std::vector<int64_t> limits;
  Exact lowest_score = -INFINITY, highest_score = INFINITY;  // Others are padding, or pinned.

  // Aligned features are read a pack at a time, if their rows are whole packs.
  Problem(int count, int size, int dims, int picks, Dtype dtype, Similarity similarity,
          int given_count = 0, bool aligned = true)
      : wide(dtype == f64 ? f64 : f32),
        features((aligned ? Array::output : Array::input)(dtype, count * size * dims)),
        given((aligned ? Array::output : Array::input)(wide, count * given_count * dims)),
        quality(Array::input(f64, count * size)) {
    args.count = count, args.size = size, args.dims = dims, args.picks = picks;
    args.given_count = given_count, args.similarity = similarity, args.dtype = dtype;
    args.length_scale = 0.6 * std::sqrt(dims), args.relative_ridge = 0.01;
    args.features = features.data(), args.given = given_count ? given.data() : nullptr;
    features.fill_uniform(-1, 1), given.fill_uniform(-1, 1), quality.fill_uniform(0, 30);
  }

  Problem& with_log_quality() { return args.quality = quality.numbers(), *this; }
  Problem& with_window(int window) { return args.window = window, *this; }
  Problem& without_ridge() { return args.relative_ridge = 0, *this; }

  Problem& with_scores(double diversity) {
    args.has_scores = true, args.diversity = diversity;
    return with_log_quality();
  }

  Problem& with_own_length_scale() { return args.length_scale = 0, *this; }

  // Items repeat the first `distinct` of their row. The given items are among those.
  Problem& with_copies(int distinct) {
    for (int64_t b = 0; b < args.count; ++b) {
      const auto copy = [&](int from, Array& to, int64_t place) {
        for (int d = 0; d < args.dims; ++d) {
          to.set(place * args.dims + d, features[(b * args.size + from) * args.dims + d]);
        }
      };
      for (int i = distinct; i < args.size; ++i) copy(i % distinct, features, b * args.size + i);
      for (int i = 0; i < args.given_count; ++i) copy(i, given, b * args.given_count + i);
    }
    return *this;
  }

  // Two kinds of padding for every `period` scores, and a pinned one.
  Problem& with_padding(int period) {
    for (int at = 0; at < quality.size(); ++at) {
      if (at % period < 2) quality.set(at, at % period ? -1e4 : -3.4e38);
      if (at % args.size == 8) quality.set(at, 1e9);
    }
    return lowest_score = 0, highest_score = 30, *this;
  }

  // A mask, a limit for each row, and items and given items that must be passed over.
  Problem& with_flaws() {
    for (int at = 0; at < quality.size(); ++at) mask.push_back(uniform(0, 1) < 0.8);
    for (int b = 0; b < args.count; ++b) {
      limits.push_back(b == 0 ? args.picks + 5 : b == 1 ? args.picks / 2 : -1);
      const int64_t first = b * args.size * args.dims;
      features.set(first, NAN), features.set(first + 3 * args.dims - 1, INFINITY);
      for (int d = 0; d < args.dims; ++d) features.set(first + 3 * args.dims + d, 0);
      quality.set(b * args.size + 4, NAN), quality.set(b * args.size + 5, INFINITY);
      if (args.given_count > 1) given.set((b * args.given_count + 1) * args.dims, NAN);
    }
    args.mask = reinterpret_cast<const bool*>(mask.data()), args.limits = limits.data();
    return *this;
  }
};

// One row of a problem. Its given items come first.
class Oracle {
 public:
  Oracle(const Problem& p, int b) : args_(p.args), wide_(p.wide) {
    const int given = static_cast<int>(args_.given_count);
    for (int i = 0; i < given + args_.size; ++i) {
      const int64_t at = i < given ? b * given + i : b * args_.size + i - given;
      Item& item = items_.emplace_back();
      for (int d = 0; d < args_.dims; ++d) {
        item.features.push_back((i < given ? p.given : p.features)[at * args_.dims + d]);
      }
      item.norm = dot(item.features, item.features);
      item.quality = i >= given && args_.quality.data ? p.quality[at] : 0;
      item.open = std::isfinite(item.norm) && std::isfinite(item.quality) &&
                  (item.norm > 0 || args_.similarity == Similarity::rbf) &&
                  (i < given || !args_.mask || args_.mask[at]);
      const Exact self = args_.similarity == Similarity::dot ? item.norm : 1;
      item.diagonal = self + std::max<Exact>(args_.ridge, args_.relative_ridge * self);
    }
    for (Item& item : items_) {
      item.apart = (item.quality > p.highest_score) - (item.quality < p.lowest_score);
    }
    if (args_.has_scores) standardise();
    if (args_.similarity == Similarity::rbf && length_ == 0) length_ = median_distance();
    for (int i = 0; i < given; ++i) {
      if (items_[i].open) mark_copies_of(i);
      if (is_candidate(i)) take(i);
      items_[i].open = false;
    }
  }

  int size() const { return static_cast<int>(items_.size()); }

  // The cases keep residuals far from the share that counts as spent.
  bool is_candidate(int i) const {
    return items_[i].open && residual(i) > (wide_ == f32 ? 4e-6 : 1e-14) * items_[i].diagonal;
  }

  bool is_copy(int i) const { return items_[i].is_copy; }

  bool beats(int i, int j) const {
    return is_copy(i) != is_copy(j) ? is_copy(j) : gain(i) > gain(j);
  }

  Exact gain(int i) const {
    if (!args_.has_scores) return 2 * items_[i].quality + logl(residual(i));
    const Exact weight = args_.diversity ? (1 - Exact{args_.diversity}) / args_.diversity : 1;
    const Exact lift = items_[i].quality * weight + items_[i].apart * 1e6 * std::max(weight, 1.0L);
    return args_.diversity ? lift + logl(residual(i)) : lift;
  }

  // How far rounding may move the gain.
  Exact tolerance(int i) const {
    const Exact unit = wide_ == f32 ? 1e-7 : 2e-16;
    return unit * (100 * items_[i].diagonal / residual(i) + 10 * fabsl(gain(i))) +
           is_copy(i) * 1e-13 * fabsl(gain(i));
  }

  // When the window moves, the factor is made again from nothing.
  void take(int pick) {
    items_[pick].open = false;
    if (args_.has_scores && args_.diversity == 0) return;
    mark_copies_of(pick);
    repelling_.push_back(pick);
    if (args_.window == 0 || int64_t(repelling_.size()) < args_.window) return add_column(pick);
    repelling_.erase(repelling_.begin());
    for (Item& item : items_) item.factor.clear();
    for (const int earlier : repelling_) add_column(earlier);
  }

 private:
  struct Item {
    Vector features, factor;
    Exact norm, diagonal, quality;
    int apart;  // 1 if pinned, and -1 if padding
    bool open, is_copy;
  };

  void mark_copies_of(int taken) {
    for (Item& item : items_) item.is_copy |= item.features == items_[taken].features;
  }

  static Exact distance(const Vector& x, const Vector& y) {
    Exact squares = 0;
    for (size_t d = 0; d < x.size(); ++d) squares += (x[d] - y[d]) * (x[d] - y[d]);
    return sqrtl(squares);
  }

  Exact median_distance() const {
    std::vector<Vector> rows;
    for (int i = args_.given_count; i < size(); ++i) {
      const Item& item = items_[i];
      if (!item.open || item.apart < 0) continue;
      if (!std::count(rows.begin(), rows.end(), item.features)) rows.push_back(item.features);
    }
    const auto sample = [&](int j) { return rows[gridood::sampled_place(j, rows.size())]; };
    Vector distances;
    for (int j = 0; j < std::min<int>(rows.size(), gridood::kSampleSize); ++j) {
      for (int other = 0; other < j; ++other)
        distances.push_back(distance(sample(j), sample(other)));
    }
    std::sort(distances.begin(), distances.end());
    return distances.empty() ? 1 : distances[(distances.size() - 1) / 2];
  }

  Exact residual(int i) const {
    return items_[i].diagonal - dot(items_[i].factor, items_[i].factor);
  }

  Exact similarity(const Item& x, const Item& y) const {
    if (args_.similarity == Similarity::dot) return dot(x.features, y.features);
    if (args_.similarity == Similarity::cosine) {
      return dot(x.features, y.features) / sqrtl(x.norm * y.norm);
    }
    const Exact lengths = distance(x.features, y.features) / length_;
    return expl(-lengths * lengths / 2);
  }

  void add_column(int pick) {
    const Item pivot = items_[pick];
    const Exact root = sqrtl(residual(pick));
    for (Item& item : items_) {
      const Exact entry = (similarity(item, pivot) - dot(item.factor, pivot.factor)) / root;
      item.factor.push_back(&item == &items_[pick] ? root : entry);
    }
  }

  // The mean and the deviation, over the ordinary scores or over all.
  std::pair<Exact, Exact> moments(bool of_all) const {
    Vector scores;
    for (int i = args_.given_count; i < size(); ++i) {
      if (items_[i].open && (of_all || !items_[i].apart)) scores.push_back(items_[i].quality);
    }
    const Exact mean = std::accumulate(scores.begin(), scores.end(), Exact{0}) / scores.size();
    for (Exact& score : scores) score -= mean;
    return {mean, sqrtl(dot(scores, scores) / scores.size())};
  }

  void standardise() {
    const auto ordinary = moments(false), all = moments(true);
    for (Item& item : items_) {
      const auto [mean, deviation] = item.apart ? all : ordinary;
      item.quality = deviation > 0 ? (item.quality - mean) / deviation : 0;
    }
  }

  const gridood::GreedySelect& args_;
  Dtype wide_;
  Exact length_ = args_.length_scale;
  std::vector<Item> items_;
  std::vector<int> repelling_;
};

// The indices and the gains.
std::pair<Array, Array> select(const Problem& p) {
  gridood::GreedySelect args = p.args;
  describe("greedy_select B=%ld N=%ld D=%ld k=%ld M=%ld window=%ld similarity=%d dtype=%d",
           args.count, args.size, args.dims, args.picks, args.given_count, args.window,
           static_cast<int>(args.similarity), static_cast<int>(args.dtype));
  Array indices = Array::output(Dtype::int64, args.count * args.picks),
        gains = Array::output(p.wide, args.count * args.picks);
  args.indices = indices.data<int64_t>(), args.gains = gains.data();
  TestRuntime runtime;
  kernels().greedy_select(args, runtime);
  return {std::move(indices), std::move(gains)};
}

// Follows the kernel's own picks, since rounding may decide between near ties, and returns them.
std::vector<int> check(const Problem& p) {
  const gridood::GreedySelect& args = p.args;
  const auto [indices, gains] = select(p);
  std::vector<int> picks;
  for (int b = 0; b < args.count; ++b) {
    Oracle oracle(p, b);
    for (int s = 0; s < args.picks; ++s) {
      const int64_t at = b * args.picks + s;
      picks.push_back(static_cast<int>(indices[at]));
      int best = -1;
      for (int i = 0; i < oracle.size() && (!args.limits || s < args.limits[b]); ++i) {
        if (oracle.is_candidate(i) && (best < 0 || oracle.beats(i, best))) best = i;
      }
      if (best < 0) {
        expect_near(indices[at], -1, 0, "indices", at);
        expect_near(gains[at], -INFINITY, 0, "gains", at);
        continue;
      }
      const int pick = static_cast<int>(picks.back() + args.given_count);
      expect(picks.back() >= 0 && pick < oracle.size() && oracle.is_candidate(pick), "a candidate",
             at);
      expect(oracle.is_copy(pick) == oracle.is_copy(best), "copies last", at);
      expect_near(gains[at], oracle.gain(pick), oracle.tolerance(pick), "gains", at);
      expect_near(oracle.gain(pick), oracle.gain(best),
                  oracle.tolerance(pick) + oracle.tolerance(best), "the best pick", at);
      oracle.take(pick);
    }
  }
  return picks;
}

// Top-k rounds nothing before it compares, so its picks must be exactly those of a stable sort.
void check_top_k(const Problem& p) {
  const gridood::GreedySelect& args = p.args;
  const auto [indices, gains] = select(p);
  for (int b = 0; b < args.count; ++b) {
    const Oracle oracle(p, b);
    std::vector<int> order;
    for (int i = 0; i < args.size; ++i) {
      if (oracle.is_candidate(i + args.given_count)) order.push_back(i);
    }
    std::stable_sort(order.begin(), order.end(), [&](int i, int j) {
      return p.quality[b * args.size + i] > p.quality[b * args.size + j];
    });
    for (int s = 0; s < args.picks; ++s) {
      const int64_t at = b * args.picks + s;
      const bool made = s < int(order.size()) && (!args.limits || s < args.limits[b]);
      expect_near(indices[at], made ? order[s] : -1, 0, "indices", at);
      const int pick = made ? order[s] + args.given_count : 0;
      expect_near(gains[at], made ? oracle.gain(pick) : -INFINITY,
                  made ? 10 * oracle.tolerance(pick) : 0, "gains", at);
    }
  }
}

// Each method in turn: N, k and the window.
constexpr int kMethods[][3] = {{70, 12, 0}, {200, 14, 0}, {140, 3, 0}, {70, 12, 5}};

const Case options("greedy_select/options", [] {
  for (const auto& [size, picks, window] : kMethods) {
    check(Problem(1, size, 12, picks, f32, Similarity::cosine).with_window(window));
    for (const Similarity similarity : kSimilarities) {
      const bool cosine = similarity == Similarity::cosine;
      check(Problem(cosine ? 3 : 1, size, 7, picks, cosine ? f64 : f32, similarity, 3)
                .with_window(window)
                .with_scores(0.7)
                .with_flaws());
    }
  }
});

const Case shapes("greedy_select/shapes", [] {
  check(Problem(2, 1, 1, 3, f32, Similarity::cosine));
  check(Problem(1, 9, 3, 12, f64, Similarity::rbf).with_log_quality().with_flaws());
  check(Problem(1, 40, 300, 9, f32, Similarity::dot, 0, false));
  check(Problem(1, 33, 70, 9, Dtype::float16, Similarity::cosine, 2).with_flaws());
  check(Problem(1, 150, 136, 9, Dtype::bfloat16, Similarity::rbf, 2).with_flaws());
  check(Problem(1, 40, 140, 44, f32, Similarity::cosine, 9).with_window(36));
  check(Problem(1, 20, 5, 9, f32, Similarity::rbf, 6).with_window(2));
});

// Every kernel that reads features, on whole packs, on an unaligned base and on a ragged length.
const Case storage("greedy_select/storage", [] {
  for (const Dtype dtype : {Dtype::float16, Dtype::bfloat16, f32, f64}) {
    for (const auto& [dims, aligned] : {std::pair(36, true), {36, false}, {35, true}}) {
      const Similarity linear = aligned ? Similarity::cosine : Similarity::dot;
      check(Problem(1, 40, dims, 8, dtype, linear, 2, aligned));
      for (const Similarity similarity : {linear, Similarity::rbf}) {
        check(Problem(1, 290, dims, 9, dtype, similarity, 2, aligned).with_flaws());
        check(Problem(1, 290, dims, 2, dtype, similarity, 2, aligned));
      }
    }
  }
});

// Items along one arc fill the shortlist with neighbours, so most of the picks are left to steps.
Problem on_an_arc(int size, int dims, int picks, Dtype dtype) {
  Problem p(1, size, dims, picks, dtype, Similarity::dot);
  for (int i = 0; i < size; ++i) {
    const double angle = uniform(0, 3);
    for (int d = 0; d < dims; ++d) p.features.set(i * dims + d, std::cos(d * angle));
  }
  return p;
}

const Case directions("greedy_select/directions", [] {
  for (const Dtype dtype : {f32, f64}) {
    check(Problem(2, 200, 6, 75, dtype, Similarity::cosine, 3).with_flaws());
    check(Problem(1, 400, 45, 40, dtype, Similarity::dot, 37).with_scores(0.3));
    check(on_an_arc(2000, 7, 30, dtype));
  }
  // A lane has more packs than it fetches at once, and a step's block fewer threads than packs.
  check(Problem(1, 2200, 270, 3, f64, Similarity::cosine));
  check(Problem(1, 20, 1100, 3, Dtype::bfloat16, Similarity::cosine).with_window(2));
});

// Above 8,192 items, 2,048 threads thin out the row. The four best items go to the same one.
Problem with_heats(int picks, Dtype dtype, Similarity similarity) {
  Problem p(1, 8300, 2, picks, dtype, similarity, 1);
  for (int place = 0; place < 4; ++place) p.quality.set(9 + 2048 * place, 40 + place);
  p.with_log_quality();
  return p;
}

const Case heats("greedy_select/heats", [] {
  check(with_heats(20, f32, Similarity::cosine));
  check(with_heats(9, f64, Similarity::rbf));
});

// More picks than a block's shared memory holds, a round of the most picks, and many given items.
const Case long_lists("greedy_select/long_lists", [] {
  check(Problem(1, 126, 9, 110, f64, Similarity::rbf, 2));
  Problem p(1, 300, 40, 70, f32, Similarity::cosine, 45);
  p.args.ridge = 0.1;
  check(p.with_scores(0.1));
});

// Neighbours on a line fill the shortlist, and one pick spoils them all, so rounds are short.
const Case short_rounds("greedy_select/short_rounds", [] {
  Problem p(1, 700, 1, 14, f32, Similarity::rbf);
  p.args.length_scale = 0.2;
  for (int i = 0; i < p.args.size; ++i) p.features.set(i, p.features[i] + 1000);
  check(p);
});

const Case low_rank("greedy_select/low_rank", [] {
  for (const auto& [size, picks, window] : kMethods) {
    // The second given item repeats the first, and so leaves room for two picks.
    Problem p(1, size, 3, picks, f64, Similarity::dot, 2);
    for (int d = 0; d < 3; ++d) p.given.set(d, d == 0), p.given.set(3 + d, d == 0);
    const std::vector<int> found = check(p.without_ridge().with_window(window));
    expect(found[1] >= 0 && found[2] == -1, "a list that ends at the rank");
  }
});

const Case ties("greedy_select/ties", [] {
  for (const auto& [size, picks, window] : kMethods) {
    Problem p(1, size, 4, picks, f32, Similarity::rbf);
    p.args.length_scale = 1e-30;
    p.quality.fill_uniform(3, 3);
    const std::vector<int> found = check(p.with_scores(0.5).with_window(window));
    for (int s = 0; s < picks; ++s) expect_near(found[s], s, 0, "indices", s);
  }
});

const Case rankings("greedy_select/rankings", [] {
  for (const Dtype dtype : {f32, f64}) {
    check(Problem(3, 150, 3, 140, dtype, Similarity::cosine, 2).with_scores(0).with_flaws());
    check(Problem(2, 40, 3, 9, dtype, Similarity::dot, 2).with_scores(0.5).with_window(1));
    check(Problem(1, 40, 3, 9, dtype, Similarity::dot).with_window(1));
  }
});

// Above 16,384 items several blocks sift a row, and above 1,024 picks several sort them.
const Case long_rankings("greedy_select/long_rankings", [] {
  for (const Dtype dtype : {f32, f64}) {
    Problem p(3, 17000, 1, 2100, dtype, Similarity::cosine, 2);
    p.quality.fill_uniform(-30, 30);
    check_top_k(p.with_scores(0).with_flaws());
  }
  check(Problem(1, 17000, 2, 5, f32, Similarity::dot).with_scores(0.5).with_window(1));
  // So few are usable that they run out.
  Problem p(1, 17000, 1, 300, f32, Similarity::cosine);
  p.with_scores(0).with_flaws();
  for (int i = 0; i < p.args.size; ++i) p.mask[i] = i % 100 == 7;
  check_top_k(p);
});

// The cut falls among scores that differ in their last bits or not at all, so every digit counts.
const Case close_scores("greedy_select/close_scores", [] {
  for (const int size : {3000, 17000}) {
    for (const int levels : {1, 3, 5000}) {
      Problem p(1, size, 1, size / 20, f64, Similarity::cosine);
      for (int i = 0; i < size; ++i) {
        p.quality.set(i, i % 2 ? -(i % 4) : 1 + std::floor(uniform(0, levels)) * 0x1p-52);
      }
      check_top_k(p.with_scores(0));
    }
  }
});

// Each block sums up its own part of the scores, on a scale of its own.
const Case uneven_scores("greedy_select/uneven_scores", [] {
  for (const double scale : {1e-200, 1.0, 1e300}) {
    Problem p(1, 2000, 1, 2000, f64, Similarity::cosine);
    for (int i = 0; i < p.args.size; ++i) {
      const double score = i < 300 ? 7 : i < 1200 ? uniform(-1, 1) * i : uniform(0, 1e-9);
      p.quality.set(i, i >= 500 && i < 800 ? NAN : score * scale);
    }
    check_top_k(p.with_scores(0));
  }
});

// Few items are distinct, so copies would win early, and must be picked in the end.
const Case copies("greedy_select/copies", [] {
  for (const auto& [size, picks, window] : kMethods) {
    for (const Similarity similarity : kSimilarities) {
      const Dtype dtype = similarity == Similarity::cosine ? Dtype::bfloat16
                          : similarity == Similarity::dot  ? f64
                                                           : f32;
      check(Problem(2, size, 3, picks, dtype, similarity, 2)
                .with_copies(picks)
                .with_window(window)
                .with_scores(0.1));
    }
  }
  for (const Dtype dtype : {f32, f64}) {
    check(Problem(2, 40, 5, 30, dtype, Similarity::dot, 2).with_copies(9).with_window(1));
  }
  check(with_heats(9, f32, Similarity::cosine).with_copies(5));
});

const Case padding("greedy_select/padding", [] {
  for (const int period : {3, 1000}) {
    for (const double diversity : {0.2, 0.9, 1.0}) {
      check(Problem(2, 30, 4, 30, f64, Similarity::cosine)
                .with_scores(diversity)
                .with_padding(period));
    }
    check(Problem(1, 700, 9, 9, f32, Similarity::dot)
              .with_scores(0.5)
              .with_padding(period)
              .with_flaws());
    check_top_k(
        Problem(2, 5000, 1, 5000, f64, Similarity::dot).with_scores(0).with_padding(period));
  }
});

const Case length_scales("greedy_select/length_scales", [] {
  for (const auto& [size, picks, window] : kMethods) {
    check(Problem(2, size, 5, picks, f64, Similarity::rbf, 2)
              .with_own_length_scale()
              .with_window(window)
              .with_flaws());
  }
  for (const Dtype dtype : {Dtype::float16, Dtype::bfloat16, f32}) {
    check(Problem(1, 600, 37, 5, dtype, Similarity::rbf)
              .with_own_length_scale()
              .with_copies(90)
              .with_scores(0.7)
              .with_padding(7));
  }
  for (const int distinct : {1, 2, 11}) {
    check(Problem(1, 20, 2, 4, f32, Similarity::rbf).with_own_length_scale().with_copies(distinct));
  }
});

const Case brief("brief/greedy_select", [] {
  check(Problem(1, 300, 3, 5, f32, Similarity::rbf, 1)
            .with_own_length_scale()
            .with_copies(12)
            .with_scores(0.5)
            .with_padding(9));
  check(Problem(1, 70, 70, 5, f64, Similarity::rbf).with_scores(0.5));
  check(Problem(1, 140, 40, 8, f32, Similarity::cosine, 2).with_flaws());
  check(Problem(2, 40, 5, 6, f32, Similarity::dot, 2).with_window(4).with_flaws());
  check(Problem(1, 140, 3, 4, f32, Similarity::dot).with_scores(0));
  check(Problem(1, 150, 5, 14, Dtype::bfloat16, Similarity::cosine, 2));
  check(on_an_arc(600, 7, 9, f32));
});

// Blocks that take several tiles each, heats, and a ranking by several blocks.
const Case brief_long("brief/greedy_select_long", [] {
  check(with_heats(7, f32, Similarity::cosine));
  check(with_heats(7, f32, Similarity::rbf));
  check_top_k(Problem(1, 16400, 1, 1100, f32, Similarity::dot).with_scores(0));
  check_top_k(Problem(1, 900, 1, 9, f32, Similarity::dot).with_scores(0));
});

}  // namespace
}  // namespace driver
