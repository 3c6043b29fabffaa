// Launches kwta_settle, with its state in shared memory if this card has room for it.
#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "kwta_settle/settle.cuh"

namespace gridood::cuda {
namespace {

template <class T>
void launch_typed(const KwtaSettle& args, Runtime& runtime) {
  const size_t with_state = sizeof(SettleBoard<T>) + settle_state_size(args) * sizeof(T);
  if (with_state <= shared_memory_limit()) {
    return launch("kwta_settle_trials", kwta_settle_trials<T, true>,
                  {smaller(args.trials, kMaxBlocks), kSettleThreads, with_state}, runtime, args,
                  static_cast<T*>(nullptr));
  }
  // Each block needs a workspace of its own, so only a few are started on each multiprocessor.
  const int64_t blocks = fitting(args.trials, 2 * multiprocessors());
  launch("kwta_settle_trials", kwta_settle_trials<T, false>,
         {blocks, kSettleThreads, sizeof(SettleBoard<T>)}, runtime, args,
         allocate<T>(runtime, blocks * settle_state_size(args)));
}

}  // namespace

void launch_kwta_settle(const KwtaSettle& args, Runtime& runtime) {
  if (args.dtype == Dtype::float32) return launch_typed<float>(args, runtime);
  launch_typed<double>(args, runtime);
}

}  // namespace gridood::cuda
