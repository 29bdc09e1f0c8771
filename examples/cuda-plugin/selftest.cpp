// Loads the plugin as its host program would. With a second argument, also runs it on a GPU.
#include <dlfcn.h>

#include <cstdio>
#include <numeric>
#include <vector>

int main(int argc, char** argv) {
  void* plugin = argc > 1 ? dlopen(argv[1], RTLD_LAZY) : nullptr;
  if (!plugin) {
    std::printf("cannot load the plugin: %s\n", argc > 1 ? dlerror() : "no path given");
    return 1;
  }
  int version = reinterpret_cast<int (*)()>(dlsym(plugin, "scale_runtime_version"))();
  std::printf("CUDA runtime %d\n", version);
  if (!version || argc == 2) return version ? 0 : 1;
  if (!reinterpret_cast<int (*)()>(dlsym(plugin, "scale_gpu_count"))()) return 77;

  std::vector<float> values(1000);
  std::iota(values.begin(), values.end(), 0.0f);
  auto scale = reinterpret_cast<int (*)(float*, int, float)>(dlsym(plugin, "scale"));
  if (int error = scale(values.data(), values.size(), 3.0f)) {
    std::printf("CUDA error %d\n", error);
    return 1;
  }
  for (size_t i = 0; i < values.size(); ++i)
    if (values[i] != 3.0f * i) return 1;
  return 0;
}
