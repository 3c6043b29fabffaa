// One SIMD level's selection kernel. The build compiles this file once per level.
#include "greedy_select/cpu_lazy.h"
#include "greedy_select/cpu_window.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T>
class TopScores {
 public:
  TopScores(const GreedySelect& args, int workers, Arena& arena)
      : row_(args, workers, arena), ranked_(arena.take<Entry>(args.size)) {}

  void run(int64_t row, const Team& team) {
    const int64_t picks = row_.open(row, team);
    if (picks == 0) return;
    Entry* end = ranked_;
    for (int64_t i = 0; i < items_.args.size; ++i) {
      if (items_.is_free(i)) *end++ = {items_.quality(i), i};
    }
    std::partial_sort(ranked_, ranked_ + picks, end, [](const Entry& a, const Entry& b) {
      return a.score > b.score || (a.score == b.score && a.item < b.item);
    });
    for (int64_t s = 0; s < picks; ++s)
      items_.report(ranked_[s].item, items_.merit[ranked_[s].item]);
  }

 private:
  struct Entry {
    double score;
    int64_t item;
  };

  Row<T> row_;
  Items<T>& items_ = row_.items;
  Entry* const ranked_;
};

// Threads take whole rows of the batch where that keeps them busy, and otherwise share each row.
template <class Selector>
void select_rows(const GreedySelect& args, Runtime& runtime) {
  const auto bytes_for = [&](int workers) {
    Arena measure;
    [[maybe_unused]] const Selector selector(args, workers, measure);
    return measure.position;
  };
  const double cycles = double(args.size + args.given_count) * (args.dims / 4 + 20) *
                        (1 + (args.given_count + least(args.picks, args.size)) / 8);
  const int threads = threads_for_call(runtime, args.count * cycles);
  constexpr size_t kMostPerThread = size_t{64} << 20;
  const bool fills = args.count >= 2 * threads || args.count % threads == 0 || cycles < 3e5;
  const bool by_rows = args.count > 1 && fills && bytes_for(1) <= kMostPerThread;
  const int teams = by_rows ? useful_workers(runtime, args.count, cycles) : 1;
  const Team team{runtime, by_rows ? 1 : threads};

  const size_t bytes = bytes_for(team.size);
  expect_memory("greedy_select", teams * bytes);
  const auto base = uintptr_t(reusable_scratch(teams * bytes, runtime));
  share_out(runtime, teams, args.count, [&](int64_t row, int worker) {
    [[maybe_unused]] const FlushSubnormals flush;
    Arena arena{base + worker * bytes};
    Selector(args, team.size, arena).run(row, team);
  });
}

template <class T>
void select(const GreedySelect& args, Runtime& runtime) {
  if (is_top_k(args)) return select_rows<TopScores<T>>(args, runtime);
  if (args.window > 0) return select_rows<WindowSelector<T>>(args, runtime);
  select_rows<LazySelector<T>>(args, runtime);
}

}  // namespace

void greedy_select(const GreedySelect& args, Runtime& runtime) {
  (args.dtype == Dtype::float64 ? select<double> : select<float>)(args, runtime);
}

}  // namespace gridood::GRIDOOD_LEVEL
