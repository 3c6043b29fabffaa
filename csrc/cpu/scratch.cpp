#include "cpu/scratch.h"

#include <unistd.h>

#include <cstdio>
#include <memory>
#include <new>
#include <stdexcept>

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

void expect_memory(const char* op, size_t bytes) {
  if (bytes <= kMostKept) return;
  const double installed = double(sysconf(_SC_PHYS_PAGES)) * sysconf(_SC_PAGE_SIZE);
  if (bytes <= installed) return;
  char message[160];  // ops/memory.py knows this error by its words.
  std::snprintf(message, sizeof message,
                "%s: out of memory: it needs %.1f GB to work in, and this machine has %.1f GB", op,
                bytes / 1e9, installed / 1e9);
  throw std::runtime_error(message);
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
