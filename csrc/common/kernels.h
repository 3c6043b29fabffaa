// The seam between torch and the kernels. Each backend (every SIMD level, CUDA, and CUDA under the
// emulator) fills one Kernels table, and the ops call whichever table serves the device.
#pragma once

#include "common/numbers.h"
#include "greedy_map/args.h"
#include "greedy_select/args.h"
#include "grid_code/args.h"
#include "kwta_settle/args.h"
#include "leabra_update/args.h"
#include "logdet/args.h"
#include "lstm/args.h"
#include "rotary/args.h"

namespace gridood {

// What a kernel may ask of its caller during one op call.
class Runtime {
 public:
  using Task = void (*)(int64_t begin, int64_t end, const void* state);

  // Uninitialised memory on the op's device, 64-byte aligned, valid for the work of this call.
  // Call it outside parallel_for.
  virtual void* allocate(size_t bytes) = 0;
  // CUDA: the cudaStream_t to launch on. Its device is already current.
  virtual void* stream() = 0;
  // CPU: how many threads parallel_for may use.
  virtual int threads() = 0;
  // CPU: splits [0, count) into ranges and runs them on torch's threads, or on this one alone while
  // the others are slow to come. So tasks must not wait for each other. Nor may they throw.
  // A task that flushes subnormals sets that mode itself, since the kernel's is not passed on.
  virtual void parallel_for(int64_t count, Task task, const void* state) = 0;

 protected:
  ~Runtime() = default;
};

// Arguments arrive checked: contiguous, aligned to their element only, and with no size of zero.
// Outputs are uninitialised and at least 16-byte aligned. Failures throw std::runtime_error.
struct Kernels {
  void (*grid_code_forward)(const GridCodeForward&, Runtime&);
  void (*grid_code_backward)(const GridCodeBackward&, Runtime&);
  void (*grid_phase_table)(const GridPhaseTable&, Runtime&);
  void (*logdet)(const Logdet&, Runtime&);
  void (*greedy_map)(const GreedyMap&, Runtime&);
  void (*kwta_settle)(const KwtaSettle&, Runtime&);
  void (*leabra_update)(const LeabraUpdate&, Runtime&);
  void (*lstm_forward)(const LstmForward&, Runtime&);
  void (*lstm_backward)(const LstmBackward&, Runtime&);
  void (*greedy_select)(const GreedySelect&, Runtime&);
  void (*rotary)(const Rotary&, Runtime&);
};

namespace cuda {
const Kernels& kernels();
// The error, such as an illegal access, that now fails every call on the current device, or null.
const char* lasting_fault();
}  // namespace cuda

}  // namespace gridood
