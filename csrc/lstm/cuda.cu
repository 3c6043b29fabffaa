// Launches lstm_step and its backward pass, each as one kernel with no workspace.
#include <initializer_list>

#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "lstm/step.cuh"

namespace gridood::cuda {
namespace {

constexpr int kPackUnits = 4;

// The groups follow from C alone, so the order of a state's sums does not depend on its batch.
LstmPlan plan_of(const LstmStep& in) {
  const int groups = fitting(in.tokens, kLstmThreads / kWarp);
  return {groups, kWarp * larger(1, 4 / groups)};
}

Geometry geometry_of(const LstmStep& in, int units, size_t shared_bytes) {
  const LstmPlan plan = plan_of(in);
  return {ceil_div(in.states * in.width / units, plan.packs), plan.groups * plan.packs,
          shared_bytes};
}

template <class T, int kUnits>
void launch_typed(const LstmForward& args, Runtime& runtime) {
  launch("lstm_step_forward", lstm_step_forward<T, kUnits>, geometry_of(args.in, kUnits, 0),
         runtime, args, plan_of(args.in));
}

template <class T, int kUnits>
void launch_typed(const LstmBackward& args, Runtime& runtime) {
  const LstmPlan plan = plan_of(args.in);
  const size_t sums = size_t{kLstmSums} * (plan.groups - 1) * plan.packs * kUnits;
  launch("lstm_step_backward", lstm_step_backward<T, kUnits>,
         geometry_of(args.in, kUnits, sums * sizeof(LstmWide<T>)), runtime, args, plan);
}

bool aligned(std::initializer_list<const void*> arrays) {
  uintptr_t bits = 0;
  for (const void* array : arrays) bits |= reinterpret_cast<uintptr_t>(array);
  return bits % (kPackUnits * sizeof(float)) == 0;
}

template <class Args>
void launch_step(const Args& args, std::initializer_list<const void*> others, Runtime& runtime) {
  const LstmStep& in = args.in;
  if (in.dtype == Dtype::float64) return launch_typed<double, 1>(args, runtime);
  const bool packed = in.width % kPackUnits == 0 && aligned(others) &&
                      aligned({in.drive, in.recurrent, in.cell, in.input_bias, in.hidden_bias});
  if (in.dtype == Dtype::float32) {
    return packed ? launch_typed<float, kPackUnits>(args, runtime)
                  : launch_typed<float, 1>(args, runtime);
  }
  packed ? launch_typed<__nv_bfloat16, kPackUnits>(args, runtime)
         : launch_typed<__nv_bfloat16, 1>(args, runtime);
}

}  // namespace

void launch_lstm_forward(const LstmForward& args, Runtime& runtime) {
  launch_step(args, {args.hidden, args.new_cell}, runtime);
}

void launch_lstm_backward(const LstmBackward& args, Runtime& runtime) {
  launch_step(
      args,
      {args.hidden_grad, args.new_cell_grad, args.drive_grad, args.recurrent_grad, args.cell_grad},
      runtime);
}

}  // namespace gridood::cuda
