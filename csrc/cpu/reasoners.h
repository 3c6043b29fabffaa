// The kernels that serve the CPU alone. There torch spends most of a small model's step on dispatch
// and on passes over memory, where a GPU replays torch's own products as a graph.
#pragma once

#include "common/kernels.h"
#include "encoder_layer/args.h"
#include "lstm_layer/args.h"

namespace gridood {

struct ReasonerKernels {
  void (*encoder_forward)(const EncoderForward&, Runtime&);
  void (*encoder_backward)(const EncoderBackward&, Runtime&);
  void (*lstm_forward)(const LstmLayerForward&, Runtime&);
  void (*lstm_backward)(const LstmLayerBackward&, Runtime&);
};

// Those of the SIMD level in use.
const ReasonerKernels& reasoner_kernels();

}  // namespace gridood
