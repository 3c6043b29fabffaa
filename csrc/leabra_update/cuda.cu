// Launches leabra_update: first the layers' Hebbian gains, then the weights.
#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "leabra_update/update.cuh"

namespace gridood::cuda {
namespace {

template <class T>
void launch_typed(const LeabraUpdate& args, Runtime& runtime) {
  const int64_t count = args.trials * (args.layers + 1);
  T* const gains = count > 0 ? allocate<T>(runtime, count) : nullptr;
  if (count > 0) {
    launch("leabra_update_gains", leabra_update_gains<T>,
           {ceil_div(count * kWarp, kUpdateThreads), kUpdateThreads, 0}, runtime, args, gains);
  }
  launch("leabra_update_weights", leabra_update_weights<T>,
         {ceil_div(int64_t{args.senders} * args.hidden, kUpdateThreads), kUpdateThreads, 0},
         runtime, args, static_cast<const T*>(gains));
}

}  // namespace

void launch_leabra_update(const LeabraUpdate& args, Runtime& runtime) {
  if (args.dtype == Dtype::float32) return launch_typed<float>(args, runtime);
  launch_typed<double>(args, runtime);
}

}  // namespace gridood::cuda
