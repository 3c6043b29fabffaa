// One SIMD level's selection kernel. The build compiles this file once per level.
#include <stdexcept>

#include "common/kernels.h"

namespace gridood::GRIDOOD_LEVEL {

void greedy_select(const GreedySelect&, Runtime&) {
  throw std::runtime_error("greedy_select: the CPU kernel is not written");
}

}  // namespace gridood::GRIDOOD_LEVEL
