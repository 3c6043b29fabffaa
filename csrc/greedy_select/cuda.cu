// Launches greedy_select. The shapes alone decide the method and the launches, so nothing waits for
// the device. A launch whose row is already finished returns at once.
#include <utility>

#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "greedy_select/length_scale.cuh"
#include "greedy_select/prepare.cuh"
#include "greedy_select/ranking.cuh"
#include "greedy_select/rounds.cuh"
#include "greedy_select/steps.cuh"

namespace gridood::cuda {
namespace selection {
namespace {

constexpr int64_t kLongest = 1 << 30;  // Items and dimensions are counted in ints.
constexpr int kMostSlots = 4096, kMostGroups = 64, kLeastStride = 4, kLeastSpan = 64;
// A Gram matrix costs as much as one pass over the features for every this many items.
constexpr int kItemsPerPass = 40;
// About how many multiply-adds a multiprocessor does in the time of a step's two launches.
constexpr double kWorkPerStep = 1e6;
// A round costs about two steps, so it is launched only for every so many picks.
constexpr int kPicksPerRound = 6;
constexpr double kGramBytesAlwaysAllowed = 1 << 28;
// With fewer items than this for each dimension, a factor is small and saves work, as on the CPU.
constexpr int kLeastItemsPerDimension = 8;
// Heats come first once each thread of a group would have to read this many items.
constexpr int kMostItemsPerGroupThread = 16, kHeatsPerGroup = 1024;
// Whole waves, whether three or four blocks fit. A grid with a block for each tile would be slow to
// return once its row is finished.
constexpr int kApplyBlocksPerMultiprocessor = 12;
// Below this many items a block, the launches for each digit cost more than further blocks save.
constexpr int kLeastSiftSpan = 16384;
// A ranking would sooner sort up to this many items more than it needs than tally another digit.
constexpr int kMostSpareRanks = 768;

int threads_for(int64_t items, int most) {
  return fitting(round_up(items, kWarp), most);
}

template <class Stored>
class Selection {
  using T = Wide<Stored>;

 public:
  Selection(const GreedySelect& args, Runtime& runtime)
      : args_(args),
        runtime_(runtime),
        rows_(args.count),
        picks_(static_cast<int>(smaller(args.picks, args.size))),
        size_(static_cast<int>(args.given_count + args.size)),
        taken_(static_cast<int>(args.given_count) + picks_),
        dims_(static_cast<int>(args.dims)) {}

  void run() {
    if (is_ranking(args_)) return run_ranking();
    prepare(0);
    state_.order = for_each_row<int>(taken_);
    if (args_.window == 0 && whole_gram_pays()) return run_on_whole_gram();
    const int groups = fitting(larger(multiprocessors_ / 2, 1), kMostGroups);
    const int slots = groups * kGroupSlots;
    // A window's residuals are summed afresh from the factor, at every pick.
    if (args_.window || state_.rbf || size_ < kLeastItemsPerDimension * args_.dims) {
      allocate_factor(args_.window ? static_cast<int>(args_.window - 1) : taken_);
    } else {
      state_.directions = for_each_row<T>(int64_t{taken_} * state_.padded_dims);
    }
    if (args_.window || taken_ <= kPicksPerRound || size_ <= slots || !has_room(slots)) {
      return run_steps(state_.given, picks_);
    }
    // A round makes at least one pick, and usually dozens. Steps make any that are left.
    const int rounds = static_cast<int>(ceil_div(picks_, kPicksPerRound));
    run_rounds(groups, rounds);
    run_steps(0, picks_ - rounds);
  }

 private:
  // Also makes so many zeroed counters for each row.
  Scores prepare(int counters) {
    const auto is_aligned = [](const void* data) {
      return reinterpret_cast<uintptr_t>(data) % (kPack<T> * sizeof(Stored)) == 0;
    };
    const int given = static_cast<int>(args_.given_count);
    features_ = {given,
                 size_ - given,
                 dims_,
                 dims_ % kPack<T> == 0 && is_aligned(args_.features) &&
                     (features_.kNarrow || is_aligned(args_.given)),
                 static_cast<const T*>(args_.given),
                 static_cast<const Stored*>(args_.features)};
    const bool top_k = is_top_k(args_), finds_length = finds_length_scale(args_);
    state_ = {given,
              size_,
              taken_,
              static_cast<int>(round_up(dims_, kPack<T>)),
              static_cast<int>(round_up(taken_, kPack<T>)),
              args_.picks,
              args_.similarity == Similarity::rbf,
              for_each_row<T>(1),
              for_each_row<Item<T>>(top_k && !finds_length ? 0 : size_),
              nullptr,
              nullptr,
              nullptr,
              for_each_row<Progress>(1),
              args_.indices,
              static_cast<T*>(args_.gains)};
    const Teams teams = teams_for(dims_);
    const Scores scores = {teams.parts,
                           for_each_row<double>(args_.has_scores || is_ranking(args_) ? size_ : 0),
                           for_each_row<Moments>(args_.has_scores ? teams.parts : 0),
                           for_each_row<Weighing>(args_.has_scores)};
    const int64_t slots = int64_t{2} * size_, zeros = counters + slots * (!top_k + finds_length);
    counters_ = for_each_row<int>(zeros);
    const CopyTables tables = {slots, top_k ? nullptr : counters_ + rows_ * counters,
                               finds_length ? counters_ + rows_ * (zeros - slots) : nullptr,
                               for_each_row<bool>(finds_length ? size_ : 0)};
    launch("greedy_select_prepare", greedy_select_prepare<Stored>, geometry_of(teams), runtime_,
           args_, state_, features_, teams, scores, Counters{counters_, rows_ * zeros},
           tables.distinct);
    if (args_.has_scores) {
      launch("greedy_select_standardise", greedy_select_standardise,
             {rows_, threads_for(ceil_div(size_, 8), kStandardiseThreads), sizeof(Poll)}, runtime_,
             scores, size_, args_.diversity);
    }
    // Top-k goes by the scores as they are, and standardises only those that it reports.
    if (state_.items) {
      const int blocks = fitting(ceil_div(size_, kWeighThreads), blocks_for_row(8));
      launch("greedy_select_weigh", greedy_select_weigh<Stored>,
             {rows_ * blocks, threads_for(size_, kWeighThreads), 0}, runtime_, args_, state_,
             features_, scores, tables, blocks);
    }
    if (finds_length) {
      launch("greedy_select_length_scale", greedy_select_length_scale<Stored>,
             {rows_, kLengthThreads, sizeof(LengthMemory)}, runtime_, state_, features_,
             tables.distinct, args_.length_scales);
    }
    return scores;
  }

  // For vectors of this length. Teams take several items together only once the card is full.
  Teams teams_for(int length) const {
    int lanes = 1;
    while (lanes < kWarp && lanes * kPacksPerLane * kPack<T> < length) lanes *= 2;
    const int64_t items = ceil_div(size_, blocks_for_row(kTeamBlocksPerMultiprocessor));
    const int64_t visits = ceil_div(items, kTeamThreads), teams = kTeamThreads / lanes;
    const int turns = static_cast<int>(ceil_div(items, visits * teams));
    const int span = static_cast<int>(visits * teams * turns);
    return {lanes, turns, static_cast<int>(ceil_div(size_, span)), span};
  }

  Geometry geometry_of(const Teams& teams) const {
    return {rows_ * teams.parts,
            threads_for(ceil_div(size_, teams.turns) * teams.lanes, kTeamThreads), sizeof(Poll)};
  }

  void run_ranking() {
    const int wanted =
        fitting(ceil_div(size_, kLeastSiftSpan), blocks_for_row(kSiftBlocksPerMultiprocessor));
    const int span = static_cast<int>(round_up(ceil_div(size_, wanted), kWarp));
    const int parts = static_cast<int>(ceil_div(size_, span)), passes = parts > 1 ? kDigits + 1 : 1;
    const int capacity =
        fitting(args_.size, picks_ + picks_ / 8 + fitting(size_ / 16, kMostSpareRanks));
    const int tallies = parts > 1 ? kDigits * kBins : 0;
    const Scores scores = prepare(tallies + 1);
    if (!is_top_k(args_)) {
      const int blocks = static_cast<int>(ceil_div(args_.size, kMergeThreads));
      launch("greedy_select_gains", greedy_select_gains<T>, {rows_ * blocks, kMergeThreads, 0},
             runtime_, state_, scores, blocks);
    }
    int* const counts = counters_ + rows_ * tallies;
    Cut* const cuts = for_each_row<Cut>(parts > 1 ? passes : 0);
    const Ranking ranking = {is_top_k(args_), parts, span, capacity, counts, counters_, cuts};
    Bid* from = for_each_row<Bid>(capacity);
    Bid* to = for_each_row<Bid>(capacity > kSortThreads ? capacity : 0);
    for (int pass = 0; pass < passes; ++pass) {
      launch("greedy_select_sift", greedy_select_sift<T>,
             {rows_ * parts, kSiftThreads, sizeof(SiftMemory)}, runtime_, state_, scores, ranking,
             pass, from);
    }
    const int threads = threads_for(capacity, kSortThreads);
    launch("greedy_select_sort", greedy_select_sort<T>,
           {rows_ * ceil_div(capacity, kSortThreads), threads, 2 * sizeof(Bid) * threads}, runtime_,
           state_, scores, ranking, from, to);
    for (int run = kSortThreads; run < capacity; run *= 2) {
      std::swap(from, to);
      launch("greedy_select_merge", greedy_select_merge<T>,
             {rows_ * ceil_div(capacity, kMergeThreads), kMergeThreads, 0}, runtime_, state_,
             scores, ranking, run, from, 2 * run < capacity ? to : nullptr);
    }
  }

  // Whether a block can hold a few picks among so many slots, and their Gram matrices are no larger
  // than the features, or are small anyway.
  bool has_room(int slots) const {
    const double gram_bytes = 2.0 * sizeof(T) * rows_ * slots * slots;
    const double feature_bytes = 1.0 * sizeof(T) * rows_ * size_ * dims_;
    return pick_bytes<T>(slots, kLeastStride) <= shared_memory_limit() &&
           gram_bytes <= larger(feature_bytes, kGramBytesAlwaysAllowed);
  }

  bool whole_gram_pays() const {
    if (size_ > fitting(kWarp * multiprocessors_, kMostSlots) || !has_room(size_)) return false;
    const double work = 0.5 * rows_ * size_ * size_ * dims_ / multiprocessors_;
    return size_ <= kItemsPerPass * taken_ || work <= kWorkPerStep * taken_;
  }

  // The features are split until every multiprocessor has two tiles.
  Shortlist<T> shortlist(int slots, int groups, int most_picks) {
    const size_t room = shared_memory_limit() - pick_bytes<T>(slots, 0);
    const int stride = fitting(room / (slots * sizeof(T)), most_picks);
    const int wanted =
        fitting(ceil_div(2 * multiprocessors_, rows_ * gram_tiles(slots)), kMostSplits);
    const int span = static_cast<int>(round_up(ceil_div(dims_, wanted), kLeastSpan));
    const int splits = static_cast<int>(ceil_div(dims_, span));
    const int planes = splits + (groups > 0 || stride < taken_);
    const bool is_long = size_ > groups * kGroupThreads * kMostItemsPerGroupThread;
    const int heats = is_long ? groups * kHeatsPerGroup : 0;
    Shortlist<T> list = {slots, groups, heats, stride, splits, span, planes};
    list.members = for_each_row<int>(groups * kGroupSlots);
    list.finalists = for_each_row<Bid>(kFinalists * heats);
    list.outside = for_each_row<Bid>(list.bounds());
    list.gram = for_each_row<T>(int64_t{planes} * slots * slots);
    if (state_.directions) {
      list.coordinates = for_each_row<T>(int64_t{slots} * state_.width);
      list.picked = for_each_row<int>(kTileColumns);
    }
    return list;
  }

  void run_on_whole_gram() {
    const Shortlist<T> list = shortlist(size_, 0, taken_);
    if (list.stride < taken_) allocate_factor(taken_);
    gram_and_pick(list, 0, list.splits);
    for (int taken = list.stride; taken < taken_; taken += list.stride) {
      gram_and_pick(list, list.splits, 1);
    }
  }

  void run_rounds(int groups, int rounds) {
    const Shortlist<T> list = shortlist(groups * kGroupSlots, groups, kTileColumns);
    // Given items outbid the rest, so a round takes or passes over at least this many of them.
    rounds += static_cast<int>(ceil_div(state_.given, smaller(list.stride, kGroupSlots)));
    const int blocks =
        fitting(ceil_div(size_, kTileRows), blocks_for_row(kApplyBlocksPerMultiprocessor));
    for (int round = 0; round < rounds; ++round) {
      draw(list);
      if (state_.directions && round > 0) {
        find_coordinates(list, fitting(int64_t{round} * list.stride, taken_));
      }
      gram_and_pick(list, 0, list.planes);
      if (state_.directions) {
        launch("greedy_select_directions", greedy_select_directions<Stored>,
               {rows_ * (state_.padded_dims / kPack<T>), kDirectionThreads,
                sizeof(DirectionMemory<T>)},
               runtime_, state_, features_, list);
        launch("greedy_select_project", greedy_select_project<Stored>,
               {rows_ * blocks, kTileThreads, sizeof(Tile<T>)}, runtime_, state_, features_,
               blocks);
      } else {
        launch("greedy_select_apply", greedy_select_apply<Stored>,
               {rows_ * blocks, kTileThreads, sizeof(ApplyMemory<T>)}, runtime_, state_, features_,
               blocks);
      }
    }
  }

  void draw(const Shortlist<T>& list) {
    if (list.heats) {
      launch("greedy_select_heats", greedy_select_heats<T>,
             {rows_ * (list.heats / kHeatThreads), kHeatThreads, sizeof(Poll)}, runtime_, state_,
             list);
    }
    const int threads = threads_for(ceil_div(size_, 4 * list.groups), kGroupThreads);
    launch("greedy_select_shortlist", greedy_select_shortlist<T>,
           {rows_ * list.groups, threads, sizeof(Poll)}, runtime_, state_, list);
  }

  void find_coordinates(const Shortlist<T>& list, int most_directions) {
    const int strips = static_cast<int>(ceil_div(most_directions, kTileColumns));
    launch("greedy_select_coordinates", greedy_select_coordinates<Stored>,
           {rows_ * strips * ceil_div(list.slots, kTileRows), kTileThreads, sizeof(Tile<T>)},
           runtime_, state_, features_, list, strips);
  }

  void gram_and_pick(const Shortlist<T>& list, int first_plane, int planes) {
    launch("greedy_select_gram", greedy_select_gram<Stored>,
           {rows_ * planes * gram_tiles(list.slots), kTileThreads, sizeof(Tile<T>)}, runtime_,
           state_, features_, list, first_plane, planes);
    launch("greedy_select_pick", greedy_select_pick<T>,
           {rows_, threads_for(list.slots, kMostThreads), pick_bytes<T>(list.slots, list.stride)},
           runtime_, state_, list);
  }

  void run_steps(int given, int picks) {
    const Teams teams = teams_for(state_.factor ? larger(dims_, state_.width) : dims_);
    const int most_repelling = static_cast<int>(larger<int64_t>(args_.window - 1, 0));
    const Steps<T> steps = {teams,
                            most_repelling,
                            for_each_row<Bid>(teams.parts),
                            for_each_row<Rotation<T>>(most_repelling),
                            for_each_row<T>(most_repelling),
                            for_each_row<T>(state_.directions ? 0 : state_.padded_dims),
                            for_each_row<T>(state_.directions ? taken_ : 0)};
    const int64_t sharing = state_.directions ? int64_t{taken_} * teams.lanes : most_repelling;
    const int threads =
        threads_for(larger<int64_t>(sharing, larger(teams.parts, dims_ / 4)), kElectThreads);
    for (int step = 0; step < given + picks; ++step) {
      launch("greedy_select_column", greedy_select_column<Stored>, geometry_of(teams), runtime_,
             state_, features_, steps, step == 0);
      launch("greedy_select_elect", greedy_select_elect<Stored>,
             {rows_, threads, elect_bytes(threads)}, runtime_, state_, features_, steps,
             step < given ? step : -1);
    }
  }

  // A row's share of a grid with so many blocks for each multiprocessor.
  int blocks_for_row(int per_multiprocessor) const {
    return static_cast<int>(ceil_div(per_multiprocessor * multiprocessors_, rows_));
  }

  void allocate_factor(int columns) {
    state_.width = static_cast<int>(round_up(columns, kPack<T>));
    state_.factor = for_each_row<T>(int64_t{size_} * state_.width);
  }

  template <class Element>
  Element* for_each_row(int64_t count) {
    return count > 0 ? allocate<Element>(runtime_, rows_ * count) : nullptr;
  }

  const GreedySelect& args_;
  Runtime& runtime_;
  const int multiprocessors_ = multiprocessors();
  const int64_t rows_;
  const int picks_;  // The most that a row can report.
  const int size_;   // With the given items.
  const int taken_;  // The most picks and given items.
  const int dims_;
  Features<Stored> features_;
  State<T> state_;
  int* counters_;
};

}  // namespace
}  // namespace selection

void launch_greedy_select(const GreedySelect& args, Runtime& runtime) {
  if (larger(args.given_count + args.size, args.dims) > selection::kLongest) {
    throw std::runtime_error("gridood: on CUDA, select takes at most 2^30 items or dimensions");
  }
  switch (args.dtype) {
    case Dtype::float16:
      return selection::Selection<__half>(args, runtime).run();
    case Dtype::bfloat16:
      return selection::Selection<__nv_bfloat16>(args, runtime).run();
    case Dtype::float32:
      return selection::Selection<float>(args, runtime).run();
    default:
      return selection::Selection<double>(args, runtime).run();
  }
}

}  // namespace gridood::cuda
