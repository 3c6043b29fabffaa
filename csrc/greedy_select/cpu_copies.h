// Finds a row's exact copies. Most selections never meet one, so only the winners are checked, and
// the whole row is searched once a winner turns out to be a copy.
#pragma once

#include "greedy_select/cpu_items.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

template <class T>
class Copies {
 public:
  Copies(Items<T>& items, Arena& arena)
      : items_(items),
        args_(items.args),
        slots_(2 * items.total),
        taken_(arena.take<int64_t>(args_.given_count + least(args_.picks, args_.size))),
        taken_prints_(arena.take<uint32_t>(args_.given_count + least(args_.picks, args_.size))),
        prints_(arena.take<uint32_t>(items.total)),
        table_(arena.take<int64_t>(slots_)) {}

  void open() {
    taken_count_ = 0, has_prints_ = false;
    for (int64_t item = args_.size; item < items_.total; ++item) {
      if (items_.is_free(item)) note_taken(item, fingerprint(item, 0));
    }
  }

  // Whether a step's winner may be picked. If not, all copies are now demoted, so find another.
  bool admits(int64_t winner, const Team& team) {
    if (items_.has_demoted()) return true;
    const uint32_t print = fingerprint(winner, 0);
    for (int64_t t = 0; t < taken_count_; ++t) {
      if (taken_prints_[t] == print && are_equal(taken_[t], winner)) return demote(team), false;
    }
    return note_taken(winner, print), true;
  }

  // Lists the wanted items that equal no earlier wanted one, and returns their number.
  template <class Wanted>
  int64_t list_distinct(const Team& team, Wanted wanted, int64_t* list) {
    int64_t count = 0;
    if (!start_search(team)) return 0;
    for (int64_t item = 0; item < args_.size; ++item) {
      if (!wanted(item)) continue;
      if (int64_t& holder = slot_of(item); holder < 0) list[count++] = holder = item;
    }
    return count;
  }

 private:
  void note_taken(int64_t item, uint32_t print) {
    taken_[taken_count_] = item, taken_prints_[taken_count_++] = print;
  }

  uint32_t fingerprint(int64_t item, int worker) const {
    const T* const x = items_.features(item, worker, 0);
    uint32_t sum = 0;
    for (int64_t d = 0; d < args_.dims; ++d) sum += fingerprint_term(x[d], uint32_t(d));
    return sum;
  }

  bool are_equal(int64_t first, int64_t second) const {
    const T *x = items_.features(first, 0, 0), *y = items_.features(second, 0, 1);
    int unequal = 0;
    for (int64_t d = 0; d < args_.dims; ++d) unequal |= x[d] != y[d];
    return !unequal;
  }

  // False if the call has been stopped.
  bool start_search(const Team& team) {
    constexpr int64_t kRun = 256;
    const int64_t runs = has_prints_ ? 0 : ceil_div(args_.size, kRun);
    team.share(runs, runs * kRun * (args_.dims / 2 + 20.0), [&](int64_t run, int worker) {
      if (items_.stopped()) return;
      for (int64_t item = run * kRun; item < least(args_.size, (run + 1) * kRun); ++item) {
        if (items_.is_free(item)) prints_[item] = fingerprint(item, worker);
      }
    });
    has_prints_ = true;
    std::memset(table_, 0xff, slots_ * sizeof(int64_t));
    return !items_.stopped();
  }

  // The slot that holds an item equal to this one, or else the -1 where it belongs.
  int64_t& slot_of(int64_t item) const {
    for (int64_t slot = int64_t(prints_[item] * 0x1p-32 * slots_);; slot = (slot + 1) % slots_) {
      int64_t& holder = table_[slot];
      if (holder < 0 || (prints_[holder] == prints_[item] && are_equal(holder, item)))
        return holder;
    }
  }

  void demote(const Team& team) {
    items_.start_demoting();
    if (!start_search(team)) return;
    for (int64_t t = 0; t < taken_count_; ++t) {
      prints_[taken_[t]] = taken_prints_[t];
      slot_of(taken_[t]) = taken_[t];
    }
    for (int64_t item = 0; item < args_.size; ++item) {
      if (!items_.is_free(item)) continue;
      int64_t& holder = slot_of(item);
      if (holder < 0) {
        holder = item;
      } else if (holder < args_.size && items_.is_free(holder) &&
                 items_.merit[item] > items_.merit[holder]) {
        items_.demote(holder), holder = item;
      } else {
        items_.demote(item);
      }
    }
  }

  Items<T>& items_;
  const GreedySelect& args_;
  const int64_t slots_;
  int64_t* const taken_;  // The usable given items, and the picks.
  uint32_t *const taken_prints_, *const prints_;
  int64_t* const table_;
  int64_t taken_count_ = 0;
  bool has_prints_ = false;
};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
