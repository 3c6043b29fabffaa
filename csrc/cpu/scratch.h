#pragma once

#include "common/kernels.h"

namespace gridood {

// 64-byte aligned working memory for one op call; ask once per call. Modest sizes are kept for the
// calling thread's next call, because faulting in fresh pages costs more than a small kernel does.
void* reusable_scratch(size_t bytes, Runtime& runtime);

// Throws if the machine has less memory than this. Linux may grant it, and kill the process later.
void expect_memory(const char* op, size_t bytes);

// Asks Linux to back a large fresh buffer with huge pages, as NumPy does. Otherwise page faults
// take most of the time of writing it.
void prefer_huge_pages(void* data, size_t bytes);

}  // namespace gridood
