// A plugin that multiplies an array on the GPU. Every runtime call goes through RUNTIME().
#include <cuda_runtime_api.h>

#ifdef RUNTIME_NAME
#include <dlfcn.h>

template <class Function>
static auto loaded(const char* name) {
  static void* const runtime = dlopen(RUNTIME_NAME, RTLD_NOW);
  auto function = reinterpret_cast<Function>(runtime ? dlsym(runtime, name) : nullptr);
  return [function](auto... args) {
    return function ? function(args...) : cudaErrorSharedObjectInitFailed;
  };
}
#define RUNTIME(name) loaded<decltype(&name)>(#name)
#else
#define RUNTIME(name) name
#endif

asm(".pushsection .rodata\n"
    "kernel_ptx: .incbin \"kernel.ptx\"\n"
    ".byte 0\n"
    ".popsection");
extern "C" __attribute__((visibility("hidden"))) const char kernel_ptx[];

// Needs no driver, so it shows anywhere that the runtime can be reached.
extern "C" int scale_runtime_version() {
  int version = 0;
  RUNTIME(cudaRuntimeGetVersion)(&version);
  return version;
}

extern "C" int scale_gpu_count() {
  int count = 0;
  return RUNTIME(cudaGetDeviceCount)(&count) == cudaSuccess ? count : 0;
}

extern "C" int scale(float* values, int count, float factor) {
  const size_t bytes = count * sizeof(float);
  cudaLibrary_t library = nullptr;
  cudaKernel_t kernel = nullptr;
  void* buffer = nullptr;
  void* arguments[] = {&buffer, &count, &factor};

  cudaError_t error = RUNTIME(cudaLibraryLoadData)(
      &library, kernel_ptx, nullptr, nullptr, 0, nullptr, nullptr, 0);
  if (!error) error = RUNTIME(cudaLibraryGetKernel)(&kernel, library, "scale_kernel");
  if (!error) error = RUNTIME(cudaMalloc)(&buffer, bytes);
  if (!error) error = RUNTIME(cudaMemcpy)(buffer, values, bytes, cudaMemcpyHostToDevice);
  if (!error)
    error = RUNTIME(cudaLaunchKernel)(
        kernel, dim3((count + 255) / 256), dim3(256), arguments, 0, nullptr);
  if (!error) error = RUNTIME(cudaMemcpy)(values, buffer, bytes, cudaMemcpyDeviceToHost);

  if (buffer) RUNTIME(cudaFree)(buffer);
  if (library) RUNTIME(cudaLibraryUnload)(library);
  return error;
}
