#include "cuda/launchers.cuh"

namespace gridood::cuda {

const Kernels& kernels() {
  static constexpr Kernels table{launch_grid_code_forward, launch_grid_code_backward,
                                 launch_grid_phase_table,  launch_logdet,
                                 launch_greedy_map,        launch_kwta_settle,
                                 launch_leabra_update,     launch_lstm_forward,
                                 launch_lstm_backward,     launch_greedy_select};
  return table;
}

}  // namespace gridood::cuda
