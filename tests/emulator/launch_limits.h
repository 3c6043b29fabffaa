// The emulated card's verdict on a launch, in the types of the shim or of CUDA's own header.
#pragma once

#include <cuda_runtime.h>

#include "emulator.h"

namespace emulator {

cudaError_t opt_in(const void* kernel, int shared_bytes);
cudaError_t check_launch(const void* kernel, const cudaLaunchConfig_t& config);

}  // namespace emulator
