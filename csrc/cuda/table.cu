#include <cuda_runtime.h>

#include "cuda/launchers.cuh"

namespace gridood::cuda {

const Kernels& kernels() {
  static constexpr Kernels table{launch_grid_code_forward,
                                 launch_grid_code_backward,
                                 launch_grid_phase_table,
                                 launch_logdet,
                                 launch_greedy_map,
                                 launch_kwta_settle,
                                 launch_leabra_update,
                                 launch_lstm_forward,
                                 launch_lstm_backward,
                                 launch_greedy_select,
                                 launch_rotary};
  return table;
}

const char* lasting_fault() {
  size_t free = 0, total = 0;
  const cudaError_t status = cudaMemGetInfo(&free, &total);
  cudaGetLastError();
  const bool is_sound = status == cudaSuccess || status == cudaErrorMemoryAllocation;
  return is_sound ? nullptr : cudaGetErrorString(status);
}

}  // namespace gridood::cuda
