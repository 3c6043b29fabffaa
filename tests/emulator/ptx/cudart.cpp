// With runtime.cpp, stands in for libcudart under the host objects that nvcc made. Launches go to
// the translated PTX, and the program fails at its end if any kernel instance never ran.
#include <cuda_runtime.h>
#include <cxxabi.h>

#include <cstdio>
#include <cstdlib>
#include <map>
#include <memory>
#include <string>

#include "launch_limits.h"
#include "ptx/machine.h"

namespace ptx {
namespace {

struct Kernel {
  std::string name;
  void (*body)(void* const*) = nullptr;
  unsigned most_threads = 0;
  bool ran = false;
};

struct Kernels {
  std::map<std::string, Kernel> by_symbol;
  std::map<const void*, Kernel*> by_host_stub;

  ~Kernels() {
    size_t ran = 0;
    for (const auto& [symbol, kernel] : by_symbol) {
      if (!kernel.ran) fprintf(stderr, "never ran: %s\n", kernel.name.c_str());
      ran += kernel.ran;
    }
    printf("%zu of %zu kernel instances ran\n", ran, by_symbol.size());
    fflush(stdout);
    if (ran < by_symbol.size()) _Exit(3);
  }
};

// Host objects and translations both register during static initialisation, in any order.
Kernels& kernels() {
  static Kernels all;
  return all;
}

Kernel& kernel_named(const char* symbol) {
  const std::unique_ptr<char, void (*)(void*)> readable(
      abi::__cxa_demangle(symbol, nullptr, nullptr, nullptr), free);
  Kernel& kernel = kernels().by_symbol[symbol];
  kernel.name = readable ? readable.get() : symbol;
  return kernel;
}

Kernel* running;

[[noreturn]] void refuse_chevrons() {
  fprintf(stderr, "emulator: launch kernels through launch(), not with <<< >>>\n");
  abort();
}

}  // namespace

Entry::Entry(const char* name, void (*body)(void* const*), unsigned most_threads) {
  Kernel& kernel = kernel_named(name);
  kernel.body = body;
  kernel.most_threads = most_threads;
}

void fault(const char* problem, int line) {
  fprintf(stderr, "emulator: %s, at PTX line %d, in thread %u of block %u of %s\n", problem, line,
          emulator::thread_index.x, emulator::block_index.x, running->name.c_str());
  abort();
}

}  // namespace ptx

cudaError_t cudaFuncSetAttribute(const void* stub, cudaFuncAttribute attribute, int value) {
  if (attribute != cudaFuncAttributeMaxDynamicSharedMemorySize) return cudaErrorNotSupported;
  return emulator::opt_in(stub, value);
}

cudaError_t cudaLaunchKernelExC(const cudaLaunchConfig_t* config, const void* stub,
                                void** parameters) {
  const cudaError_t status = emulator::check_launch(stub, *config);
  if (status != cudaSuccess) return status;
  ptx::running = ptx::kernels().by_host_stub.at(stub);
  if (config->blockDim.x > ptx::running->most_threads) return cudaErrorInvalidConfiguration;
  ptx::running->ran |= emulator::card.last_blocks > 0;
  ptx::shared_bytes = config->dynamicSmemBytes;
  emulator::run_grid(
      config->gridDim.x, config->blockDim.x, config->dynamicSmemBytes,
      [](const void* state) { ptx::running->body(static_cast<void* const*>(state)); }, parameters);
  return cudaSuccess;
}

// What nvcc's generated host code calls.
extern "C" {

void __cudaRegisterFunction(void**, const char* stub, char*, const char* symbol, int, void*, void*,
                            void*, void*, int*) {
  ptx::kernels().by_host_stub[stub] = &ptx::kernel_named(symbol);
}

void** __cudaRegisterFatBinary(void*) {
  static void* handle;
  return &handle;
}

void __cudaRegisterFatBinaryEnd(void**) {}
void __cudaUnregisterFatBinary(void**) {}
void __cudaRegisterVar(void**, char*, char*, const char*, int, size_t, int, int) {}

char __cudaInitModule(void**) {
  return 1;
}

void __cudaPopCallConfiguration() {
  ptx::refuse_chevrons();
}

void __cudaGetKernel() {
  ptx::refuse_chevrons();
}

void __cudaLaunchKernel() {
  ptx::refuse_chevrons();
}

}  // extern "C"
