// Devices, contexts, modules and launches. A "cubin" is a host library that nvrtc.cc has built.
#include <dlfcn.h>
#include <elf.h>
#include <unistd.h>

#include <algorithm>
#include <cstring>
#include <vector>

#include "mock.h"

Controls mock;
std::recursive_mutex driver_lock;

namespace {
constexpr int MOST_PARAMETER_BYTES = 4096, QUEUE_BYTES = 4000;
struct Context { int gpu; } contexts[GPUS] = {{0}, {1}};
struct Function { const Kernel* kernel; int gpu; };
struct Module { void* library; int gpu; std::vector<Function*> functions; };
thread_local std::vector<Context*> context_stack;
thread_local std::string reason;

int64_t setting(const char* name, int64_t otherwise) { return getenv(name) ? atoll(getenv(name)) : otherwise; }

__attribute__((constructor)) void read_settings() {
  mock.total_bytes = setting("MOCK_GPU_MB", 8192) << 20;
  mock.processors = setting("MOCK_GPU_PROCESSORS", 3);
  mock.backwards = setting("MOCK_GPU_BACKWARDS", 0);
}

int launch(const Function* function, Dim grid, Dim block, unsigned shared_bytes, void* stream, void** given) {
  IN_CONTEXT;
  const Kernel* kernel = function->kernel;
  uint64_t threads = uint64_t(block.x) * block.y * block.z, count = uint64_t(grid.x) * grid.y * grid.z;
  std::string name = kernel->name;
  if (function->gpu != current_gpu()) return fail(INVALID_HANDLE, name + " is of another context");
  if (!count || grid.x > INT32_MAX || grid.y > 65535 || grid.z > 65535 || !threads || block.z > 64 ||
      threads > std::min<uint64_t>(kernel->most_threads, MOST_THREADS) || shared_bytes ||
      kernel->parameter_bytes > MOST_PARAMETER_BYTES)
    return fail(INVALID_VALUE, name + " cannot have " + std::to_string(count) + " blocks of " + std::to_string(threads) +
                                   " threads, and " + std::to_string(kernel->parameter_bytes) + " bytes of parameters");
  std::vector<uint64_t> words(kernel->parameter_bytes / 8 + 1);
  memcpy(words.data(), given[0], kernel->parameter_bytes);
  // The kernel of stages is told how many of its words are in use.
  if (kernel->parameter_bytes == QUEUE_BYTES) std::fill(words.begin() + std::min(words[0], words.size()), words.end(), ~0ull);
  if (std::any_of(words.begin(), words.end(), is_host_address)) return fail(FAULT, name + " was given an address of the host's");
  return enqueue(stream, kernel->name, &mock.launches, [=, gpu = function->gpu] {
    if (mock.dry) return;
    for (uint64_t word : words) open_memory((void*)word, gpu);  // which saves a signal for each
    run_grid(kernel, words.data(), grid, block);
  });
}
}  // namespace

int current_gpu() { return context_stack.empty() ? -1 : context_stack.back()->gpu; }
int fail(int code, const std::string& why) { return reason = why, code; }

extern "C" {
int cuInit(unsigned) { return OK; }
int cuDriverGetVersion(int* version) { return *version = 13000, OK; }
int cuGetErrorString(int, const char** text) { return *text = reason.c_str(), OK; }
int cuDeviceGetCount(int* count) { return *count = GPUS, OK; }
int cuDeviceGet(int* device, int index) { return *device = index, index < GPUS ? OK : fail(INVALID_DEVICE, "invalid device ordinal"); }
int cuDeviceGetAttribute(int* value, int which, int) {
  switch (which) {
    case 16: return *value = mock.processors, OK;
    case 75: return *value = 9, OK;
    case 76: return *value = 0, OK;
  }
  return fail(INVALID_VALUE, "the mock has no such attribute");
}

int cuDevicePrimaryCtxRetain(Context** context, int device) { return *context = contexts + device, OK; }
int cuCtxGetCurrent(Context** context) { return *context = context_stack.empty() ? nullptr : context_stack.back(), OK; }
int cuCtxPushCurrent_v2(Context* context) { return context_stack.push_back(context), OK; }
int cuCtxPopCurrent_v2(Context** context) {
  if (context_stack.empty()) return fail(INVALID_CONTEXT, "no context is current");
  if (context) *context = context_stack.back();
  return context_stack.pop_back(), OK;
}

int cuModuleLoadData(Module** module, const Elf64_Ehdr* image) {
  IN_CONTEXT;
  if (memcmp(image, ELFMAG, SELFMAG) || image->e_machine == EM_CUDA)
    return fail(INVALID_IMAGE, "the mock runs only what its own NVRTC has built");
  // The loader knows a library by its path, so none may come twice.
  static int serial;
  std::string path = FOLDER "/module-" + std::to_string(serial++) + "-XXXXXX";
  int file = mkstemp(path.data());
  bool is_written = write(file, image, image->e_shoff + image->e_shnum * image->e_shentsize) > 0;
  void* library = is_written ? dlopen(path.c_str(), RTLD_NOW) : nullptr;
  close(file), unlink(path.c_str());
  if (!library) return fail(INVALID_IMAGE, is_written ? dlerror() : "cannot write the module");
  return *module = new Module{library, current_gpu()}, OK;
}
int cuModuleUnload(Module* module) {
  IN_CONTEXT;
  finish_all();
  dlclose(module->library);
  for (Function* function : module->functions) delete function;
  return delete module, OK;
}
int cuModuleGetFunction(Function** function, Module* module, const char* name) {
  LOCKED;
  auto kernel = (const Kernel*)dlsym(module->library, (std::string("mock_") + name).c_str());
  if (!kernel) return fail(NOT_FOUND, std::string("no kernel is named ") + name);
  return module->functions.push_back(*function = new Function{kernel, module->gpu}), OK;
}

int cuLaunchKernel(const Function* function, unsigned x, unsigned y, unsigned z, unsigned width, unsigned height,
                   unsigned depth, unsigned shared_bytes, void* stream, void** given, void** extra) {
  if (extra) return fail(INVALID_VALUE, "the mock takes parameters only in a list");
  return launch(function, {x, y, z}, {width, height, depth}, shared_bytes, stream, given);
}
}
