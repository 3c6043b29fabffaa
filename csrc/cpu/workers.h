// Shares out work among torch's threads, and lays out their scratch memory.
#pragma once

#include "common/kernels.h"
#include "cpu/scratch.h"
#include "cpu/simd.h"

namespace gridood::GRIDOOD_LEVEL {
namespace {

// How many threads a call of about this many cycles may use. A small call would gain tens of
// microseconds from them, and lose milliseconds whenever one has to wait for its core.
GRIDOOD_INLINE int threads_for_call(Runtime& runtime, double cycles) {
  constexpr double kSmallCall = 8e5;
  return cycles < kSmallCall ? 1 : runtime.threads();
}

// How many of them are worth waking for `items` that take about `cycles` each.
GRIDOOD_INLINE int workers_among(int threads, int64_t items, double cycles) {
  constexpr double kCyclesToWake = 15000;
  const double affordable = least<double>(items, items * cycles / kCyclesToWake);
  return affordable < 2 ? 1 : int(least<double>(affordable, threads));
}

// The same, where those items are the whole call.
GRIDOOD_INLINE int useful_workers(Runtime& runtime, int64_t items, double cycles) {
  return workers_among(threads_for_call(runtime, items * cycles), items, cycles);
}

// Calls work(item, worker) once for each item. Workers claim items as they go, which evens out
// unequal items and busy cores.
template <class Work>
void share_out(Runtime& runtime, int workers, int64_t items, const Work& work) {
  if (workers == 1 || items == 1) {
    for (int64_t item = 0; item < items; ++item) work(item, 0);
    return;
  }
  int64_t next = 0;
  const auto run = [&](int worker) {
    for (;;) {
      // Long runs first: neighbouring items share pages and cache lines.
      const int64_t left = items - __atomic_load_n(&next, __ATOMIC_RELAXED);
      const int64_t claim = most<int64_t>(1, left / (4 * workers));
      const int64_t first = __atomic_fetch_add(&next, claim, __ATOMIC_RELAXED);
      if (first >= items) return;
      for (int64_t item = first; item < least(first + claim, items); ++item) work(item, worker);
    }
  };
  const auto task = [](int64_t begin, int64_t, const void* state) {
    (*static_cast<decltype(&run)>(state))(int(begin));
  };
  runtime.parallel_for(workers, task, &run);
}

// Hands out arrays from one buffer, each on its own cache lines. With no buffer it only measures.
struct Arena {
  uintptr_t position = 0;

  template <class T>
  T* take(int64_t count) {
    const uintptr_t start = position;
    position += round_up(count * sizeof(T), 64);
    return reinterpret_cast<T*>(start);
  }
};

// One shared region and one region per worker. Each is described by a function of an Arena.
template <class Shared, class Own>
class Scratch {
 public:
  Scratch(Runtime& runtime, int workers, Shared shared, Own own) : shared_(shared), own_(own) {
    Arena measure;
    shared(measure);
    shared_bytes_ = measure.position;
    own(measure);
    own_bytes_ = measure.position - shared_bytes_;
    base_ = uintptr_t(reusable_scratch(shared_bytes_ + workers * own_bytes_, runtime));
  }

  auto shared() const {
    Arena arena{base_};
    return shared_(arena);
  }

  auto own(int worker) const {
    Arena arena{base_ + shared_bytes_ + worker * own_bytes_};
    return own_(arena);
  }

 private:
  Shared shared_;
  Own own_;
  uintptr_t base_, shared_bytes_, own_bytes_;
};

constexpr auto kNothingShared = [](Arena&) {};

}  // namespace
}  // namespace gridood::GRIDOOD_LEVEL
