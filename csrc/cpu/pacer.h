// Decides whether a thread's next parallel region is shared, from how its last ones went.
//
// A region ends only when all its threads have come, and one whose core is taken, by another
// program or by NumPy's spinning threads, comes milliseconds late. So once sharing has lost more
// time than it has lately saved, the caller works alone for many times that loss. It has to be
// many, since a thread that came late then spins, and may do so on the caller's core.
#pragma once

#include <algorithm>

namespace gridood {

// All times are in seconds.
class Pacer {
 public:
  bool shares_at(double now) const { return now >= alone_until_; }

  // `worked` is the processor time that the region's tasks took, on all threads together.
  void record(double start, double end, double worked) {
    saved_ = std::min(saved_ + worked - (end - start), kMostRemembered);
    if (saved_ >= 0) return;
    alone_until_ = end + std::min(-saved_ * kAlonePerLoss, kLongestAlone);
    saved_ = 0;
  }

 private:
  static constexpr double kMostRemembered = 0.05, kAlonePerLoss = 25, kLongestAlone = 0.5;
  double saved_ = 0, alone_until_ = 0;
};

}  // namespace gridood
