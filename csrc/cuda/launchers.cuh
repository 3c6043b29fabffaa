// The entries of the CUDA table. Each is defined in its op's folder.
#pragma once

#include "common/kernels.h"

namespace gridood::cuda {

void launch_grid_code_forward(const GridCodeForward&, Runtime&);
void launch_grid_code_backward(const GridCodeBackward&, Runtime&);
void launch_grid_phase_table(const GridPhaseTable& args, Runtime& runtime);
void launch_logdet(const Logdet&, Runtime&);
void launch_greedy_map(const GreedyMap&, Runtime&);
void launch_kwta_settle(const KwtaSettle&, Runtime&);
void launch_leabra_update(const LeabraUpdate&, Runtime&);
void launch_lstm_forward(const LstmForward&, Runtime&);
void launch_lstm_backward(const LstmBackward&, Runtime&);
void launch_greedy_select(const GreedySelect&, Runtime&);
void launch_rotary(const Rotary&, Runtime&);

}  // namespace gridood::cuda
