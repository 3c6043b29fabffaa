// One SIMD level's reasoner kernels. The build compiles this file once per level.
#include "cpu/reasoners.h"

#include "encoder_layer/cpu.h"
#include "lstm_layer/cpu_backward.h"
#include "lstm_layer/cpu_forward.h"

namespace gridood::GRIDOOD_LEVEL {

extern const ReasonerKernels reasoners;
const ReasonerKernels reasoners{encoder_forward, encoder_backward, lstm_layer_forward,
                                lstm_layer_backward};

}  // namespace gridood::GRIDOOD_LEVEL
