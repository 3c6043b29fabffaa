// One SIMD level's kernels. The build compiles this file once per level.
#include "greedy_map/cpu.h"
#include "grid_code/cpu_backward.h"
#include "grid_code/cpu_forward.h"
#include "grid_code/cpu_reach.h"
#include "kwta_settle/cpu.h"
#include "leabra_update/cpu.h"
#include "logdet/cpu.h"
#include "lstm/cpu.h"

namespace gridood::GRIDOOD_LEVEL {

void greedy_select(const GreedySelect& args, Runtime& runtime);  // greedy_select/level.cpp
void rotary(const Rotary& args, Runtime& runtime);               // rotary/level.cpp

const Kernels& kernels() {
  static constexpr Kernels table{
      [](const GridCodeForward& args, Runtime& runtime) {
        (args.in.dtype == Dtype::float64 ? encode<double> : encode<float>)(screened(args, runtime),
                                                                           runtime);
      },
      [](const GridCodeBackward& args, Runtime& runtime) {
        (args.in.dtype == Dtype::float64 ? pull_back<double> : pull_back<float>)(args, runtime);
      },
      tabulate_phases,
      [](const Logdet& args, Runtime& runtime) {
        (args.dtype == Dtype::float64 ? logdet<double> : logdet<float>)(args, runtime);
      },
      [](const GreedyMap& args, Runtime& runtime) {
        (args.dtype == Dtype::float64 ? greedy_map<double> : greedy_map<float>)(args, runtime);
      },
      [](const KwtaSettle& args, Runtime& runtime) {
        (args.dtype == Dtype::float64 ? kwta_settle<double> : kwta_settle<float>)(args, runtime);
      },
      [](const LeabraUpdate& args, Runtime& runtime) {
        (args.dtype == Dtype::float64 ? leabra_update<double> : leabra_update<float>)(args,
                                                                                      runtime);
      },
      lstm_forward,
      lstm_backward,
      greedy_select,
      rotary,
  };
  return table;
}

}  // namespace gridood::GRIDOOD_LEVEL
