// A libcuda.so.1 for Triton's real launcher. It accepts every call, records the last launch, and runs nothing.
#include <string.h>

struct LaunchConfig {
  unsigned grid[3], block[3], shared_bytes;
  void* stream;
};

template <class T> static int answer(T* out, T value) {
  *out = value;
  return 0;
}

static char handle;  // Its address serves as every context, module and function.

extern "C" {
LaunchConfig last_launch;
unsigned long long last_parameters[256];
int n_parameters;  // The reader sets this, because only the binary says how many there are.

int cuLaunchKernelEx(LaunchConfig* config, void*, unsigned long long** parameters) {
  last_launch = *config;
  for (int at = 0; at < n_parameters; at++) last_parameters[at] = *parameters[at];
  return 0;
}

int cuModuleLoadData(void** module, const char* image) {
  const int INVALID_IMAGE = 200;
  return memcmp(image, "\177ELF", 4) ? INVALID_IMAGE : answer<void*>(module, &handle);
}

int cuDeviceGetAttribute(int* value, int attribute) {
  switch (attribute) {  // These are an H100's.
    case 75: return answer(value, 9);  // The compute capability is 9.0.
    case 76: return answer(value, 0);
    case 81: return answer(value, 228 * 1024);  // A multiprocessor has this much shared memory,
    case 97: return answer(value, 227 * 1024);  // and a block can ask for this much.
    default: return answer(value, 32);
  }
}

int cuFuncGetAttribute(int* value, int attribute) {
  const int MAX_THREADS_PER_BLOCK = 0;
  return answer(value, attribute == MAX_THREADS_PER_BLOCK ? 1024 : 0);
}

int cuDriverGetVersion(int* version) { return answer(version, 13000); }
int cuDeviceGetCount(int* count) { return answer(count, 1); }
int cuDeviceGet(int* device) { return answer(device, 0); }
int cuCtxGetDevice(int* device) { return answer(device, 0); }
int cuCtxGetCurrent(void** context) { return answer<void*>(context, &handle); }
int cuDevicePrimaryCtxRetain(void** context) { return answer<void*>(context, &handle); }
int cuModuleGetFunction(void** function) { return answer<void*>(function, &handle); }

#define ACCEPT(name) int name() { return 0; }
ACCEPT(cuInit) ACCEPT(cuCtxSetCurrent) ACCEPT(cuCtxGetLimit) ACCEPT(cuCtxSetLimit) ACCEPT(cuModuleUnload)
ACCEPT(cuFuncSetAttribute) ACCEPT(cuFuncSetCacheConfig) ACCEPT(cuPointerGetAttribute) ACCEPT(cuPointerGetAttributes)
ACCEPT(cuStreamIsCapturing) ACCEPT(cuGetErrorString)
}
