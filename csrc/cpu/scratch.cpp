#include "cpu/scratch.h"

#include <memory>
#include <new>

#ifdef __linux__
#include <sys/mman.h>
#endif

namespace gridood {

namespace {

constexpr size_t kMostKept = size_t{64} << 20;
constexpr uintptr_t kHugePage = uintptr_t{2} << 20;

struct alignas(64) CacheLine {
  char bytes[64];
};

}  // namespace

void* reusable_scratch(size_t bytes, Runtime& runtime) {
  if (bytes > kMostKept) return runtime.allocate(bytes);
  thread_local std::unique_ptr<CacheLine[]> kept;
  thread_local size_t kept_lines = 0;
  const size_t lines = ceil_div(bytes, sizeof(CacheLine));
  if (lines > kept_lines) {
    kept.reset();  // First, so that the two buffers are never held together.
    kept.reset(new (std::nothrow) CacheLine[lines]);
    kept_lines = kept ? lines : 0;
    if (!kept) return runtime.allocate(bytes);  // Its error names the op and the size.
    prefer_huge_pages(kept.get(), bytes);
  }
  return kept.get();
}

void prefer_huge_pages([[maybe_unused]] void* data, [[maybe_unused]] size_t bytes) {
#ifdef MADV_HUGEPAGE
  if (bytes < 2 * kHugePage) return;
  const auto start = reinterpret_cast<uintptr_t>(data);
  const uintptr_t first = round_up(start, kHugePage),
                  last = (start + bytes) / kHugePage * kHugePage;
  madvise(reinterpret_cast<void*>(first), last - first, MADV_HUGEPAGE);  // Only advice.
#endif
}

}  // namespace gridood
