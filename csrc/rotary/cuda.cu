// Launches rotary as one kernel with no workspace.
#include "cuda/launch.cuh"
#include "cuda/launchers.cuh"
#include "rotary/rows.cuh"

namespace gridood::cuda {
namespace {

constexpr int kPackBytes = 16;

template <class T>
bool moves_in_packs(const Rotary& args) {
  int64_t items = args.features | args.pairs | args.heads.x | args.heads.out, entries = 0;
  for (const RotaryAxis& axis : args.axes) items |= axis.x | axis.out, entries |= axis.table;
  const uintptr_t starts = uintptr_t(args.x) | uintptr_t(args.table) | uintptr_t(args.out);
  return (starts | items * sizeof(T) | entries * sizeof(RotaryWide<T>)) % kPackBytes == 0;
}

template <class T, int kCount>
void launch_packs(const Rotary& args, Runtime& runtime) {
  RotaryPlan plan;
  plan.rotating = args.pairs / kCount;
  plan.copying = ceil_div(args.features - 2 * args.pairs, 2 * kCount);
  plan.groups = ceil_div(args.heads.size, kRotaryHeads);
  plan.threads = plan.rotating + plan.copying;
  for (const RotaryAxis& axis : args.axes) plan.threads *= axis.size;
  const int64_t blocks = plan.groups * ceil_div(plan.threads, kRotaryThreads);
  launch("rotary_rows", rotary_rows<T, kCount>, {blocks, kRotaryThreads, 0}, runtime, args, plan);
}

template <class T>
void launch_typed(const Rotary& args, Runtime& runtime) {
  moves_in_packs<T>(args) ? launch_packs<T, kPackBytes / sizeof(T)>(args, runtime)
                          : launch_packs<T, 1>(args, runtime);
}

}  // namespace

void launch_rotary(const Rotary& args, Runtime& runtime) {
  switch (args.dtype) {
    case Dtype::float16:
      return launch_typed<__half>(args, runtime);
    case Dtype::bfloat16:
      return launch_typed<__nv_bfloat16>(args, runtime);
    case Dtype::float32:
      return launch_typed<float>(args, runtime);
    default:
      return launch_typed<double>(args, runtime);
  }
}

}  // namespace gridood::cuda
