// Greedy selection that refreshes only the items that could win. Gains only fall, so a stale gain
// is an upper bound. Among many items, picks are made inside a shortlist for as long as they beat
// the best bound outside it, and the rest then catch up on many picks in one matrix product.
#pragma once

#include <algorithm>

#include "greedy_select/cpu_factor.h"
#include "greedy_select/cpu_row.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// A longer shortlist saves passes over all the items, and makes each pick inside it dearer.
constexpr int64_t shortlist_for(int64_t size) {
  return size <= 4096 ? size : least<int64_t>(most<int64_t>(size / 32, 1024), 16384);
}

template <class T>
class LazySelector {
 public:
  static constexpr int kGroup = kLanes<T>;

  LazySelector(const GreedySelect& args, int workers, Arena& arena)
      : row_(args, workers, arena),
        factor_(items_, arena),
        size_(args.size),
        room_(shortlist_for(size_)),
        list_(arena.take<int64_t>(items_.padded)),
        members_(arena.take<int64_t>(room_)),
        places_(arena.take<int64_t>(room_)),
        bounds_(arena.take<double>(round_up(room_, kGroup))),
        ranked_(arena.take<Entry>(room_ < size_ ? 2 * room_ + kGroup + 2 : 0)) {}

  void run(int64_t row, const Team& team) {
    int64_t left = row_.open(row, team);
    if (left == 0) return;
    factor_.open(team);
    add_given(team);
    while (left > 0 && !items_.stopped()) {
      const Entry outside = draw_shortlist(team);
      for (; left > 0 && !items_.stopped(); --left) {
        const int64_t place = best_place(outside, team);
        if (place < 0 && outside.item < 0) return;
        if (place < 0 || !row_.copies.admits(members_[place], team)) break;
        const int64_t item = members_[place];
        items_.report(item, bounds_[place]);
        if (left > 1) factor_.add(item);
        items_.retire(item);
        bounds_[place] = -kInfinity<double>;
      }
    }
  }

 private:
  struct Entry {
    double gain;
    int64_t item;

    // Whether this one is picked first.
    bool operator<(const Entry& other) const {
      return gain > other.gain || (gain == other.gain && item < other.item);
    }
  };
  static constexpr Entry kNone{-kInfinity<double>, -1};

  // Calls visit(place) for each value that beats `bar`, whose item is a place. `bar` may change.
  template <class Visit>
  static void each_above(const double* values, int64_t count, const Entry& bar, Visit visit) {
    for (int64_t at = 0; at < count; at += kGroup) {
      const Doubles next = larger(load(values + at), load(values + at + kGroup - kLanes<double>));
      if (!(at > bar.item ? any(next > bar.gain) : any(next >= bar.gain))) continue;
      for (int64_t i = at; i < least(at + kGroup, count); ++i) {
        if (values[i] > -kInfinity<double> && Entry{values[i], i} < bar) visit(i);
      }
    }
  }

  // In blocks, so that most of the work is done on many items at once.
  void add_given(const Team& team) {
    constexpr int64_t kBlock = 16 * kGroup;
    for (int64_t start = size_; start < items_.total && !items_.stopped(); start += kBlock) {
      int64_t count = 0;
      for (int64_t item = start; item < least(start + kBlock, items_.total); ++item) {
        if (items_.is_free(item)) list_[count++] = item;
      }
      factor_.refresh(list_, count, team);
      for (int64_t i = 0; i < count; ++i) {
        factor_.refresh(list_ + i, least<int64_t>(kGroup - i % kGroup, count - i), team);
        if (items_.gain[list_[i]] > -kInfinity<double>) factor_.add(list_[i]);
      }
    }
  }

  // Puts the `wanted` highest bounds in ranked_, the lowest of them last. Returns how many it
  // found.
  int64_t rank(int64_t wanted) {
    int64_t count = 0;
    Entry bar = kNone;
    const auto trim = [&] {
      std::nth_element(ranked_, ranked_ + wanted - 1, ranked_ + count);
      count = wanted, bar = ranked_[wanted - 1];
    };
    each_above(items_.gain, size_, bar, [&](int64_t item) {
      ranked_[count++] = {items_.gain[item], item};
      if (count == 2 * wanted) trim();
    });
    if (count >= wanted) trim();
    return count;
  }

  // Fills the shortlist, in index order, and returns the best bound outside it.
  Entry draw_shortlist(const Team& team) {
    Entry outside = kNone;
    if (room_ == size_) {
      for (length_ = 0; length_ < size_; ++length_) members_[length_] = length_;
    } else {
      refresh_contenders(team);
      length_ = rank(room_ + 1);
      if (length_ > room_) outside = ranked_[--length_];
      length_ = 0;
      each_above(items_.gain, size_, outside, [&](int64_t item) { members_[length_++] = item; });
    }
    for (int64_t place = 0; place < round_up(length_, kGroup); ++place) {
      bounds_[place] = place < length_ ? items_.gain[members_[place]] : -kInfinity<double>;
    }
    return outside;
  }

  // Refreshes the highest bounds, and then every item that could be among the best of those.
  void refresh_contenders(const Team& team) {
    const int64_t found = rank(room_);
    if (found == 0) return;
    for (int64_t i = 0; i < found; ++i) list_[i] = ranked_[i].item;
    factor_.refresh(list_, found, team);
    for (int64_t i = 0; i < found; ++i) ranked_[i].gain = items_.gain[ranked_[i].item];
    std::nth_element(ranked_, ranked_ + found / 8, ranked_ + found);
    int64_t count = 0;
    each_above(items_.gain, size_, ranked_[found / 8], [&](int64_t item) {
      if (!factor_.is_fresh(item)) list_[count++] = item;
    });
    factor_.refresh(list_, count, team);
  }

  // The shortlist's best item, refreshed, or -1 if it does not beat `outside`.
  int64_t best_place(const Entry& outside, const Team& team) {
    int64_t count = 0;
    const auto enlist = [&](int64_t place) {
      if (!factor_.is_fresh(members_[place]))
        places_[count] = place, list_[count++] = members_[place];
    };
    Entry best = kNone;
    const auto consider = [&](int64_t place) {
      if (const Entry entry{bounds_[place], place}; entry < best) best = entry;
    };
    const auto refresh = [&] {
      factor_.refresh(list_, count, team);
      for (int64_t i = 0; i < count; ++i) bounds_[places_[i]] = items_.gain[list_[i]];
      count = 0;
    };
    // One group of promising items sets the bar that the others' bounds must pass.
    const LaneWinners<kGroup> winners(bounds_, length_);
    for (int lane = 0; lane < kGroup; ++lane) {
      if (winners.exists(lane)) enlist(winners.place(lane));
    }
    refresh();
    for (int lane = 0; lane < kGroup; ++lane) {
      if (winners.exists(lane)) consider(winners.place(lane));
    }
    each_above(bounds_, length_, best, enlist);
    refresh();
    each_above(bounds_, length_, best, consider);
    return best.item >= 0 && Entry{best.gain, members_[best.item]} < outside ? best.item : -1;
  }

  Row<T> row_;
  Items<T>& items_ = row_.items;
  Factor<T> factor_;
  const int64_t size_, room_;
  int64_t* const list_;     // items to refresh
  int64_t* const members_;  // the shortlist's items
  int64_t* const places_;   // where list_'s items stand in the shortlist
  double* const bounds_;    // the shortlist's gains
  Entry* const ranked_;
  int64_t length_ = 0;
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
