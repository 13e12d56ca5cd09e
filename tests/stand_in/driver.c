/* A driver with two GPUs that compute nothing, except the control's one kernel. STAND_IN_FAULT makes it sick.
   The tests add every other function of the driver that a set links, each of which succeeds. */
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

int envpin_stand_in = 1;
static int fault(const char *name) { return getenv("STAND_IN_FAULT") && !strcmp(getenv("STAND_IN_FAULT"), name); }

int cuInit(int flags) { return 0; }
int cuDriverGetVersion(int *version) { *version = 13020; return 0; }
int cuDeviceGetCount(int *count) { *count = 2; return 0; }
int cuDeviceGet(int *device, int index) { *device = index; return 0; }
int cuDeviceGetName(char *name, int size, int device) { strncpy(name, "Stand-in for an A100", size); return 0; }
int cuDeviceGetAttribute(int *value, int which, int device) {
  *value = which == 75 ? 8 : which == 76 ? 0 : 1 << 17;
  return 0;
}
int cuDevicePrimaryCtxRetain(void **context, int device) { *context = &envpin_stand_in; return fault("busy") ? 46 : 0; }
int cuCtxGetCurrent(void **context) { *context = &envpin_stand_in; return 0; }
int cuCtxSetCurrent(void *context) { return 0; }
int cuCtxSynchronize(void) { return 0; }
int cuMemGetInfo_v2(size_t *free, size_t *total) { *total = 80UL << 30; *free = fault("full") ? 1 << 20 : *total; return 0; }
int cuMemAlloc_v2(uintptr_t *memory, size_t size) { *memory = (uintptr_t)calloc(1, size); return 0; }
int cuMemcpyDtoH_v2(void *host, uintptr_t memory, size_t size) { memcpy(host, (void *)memory, size); return 0; }
int cuPointerGetAttribute(uintptr_t *value, int which, uintptr_t pointer) {
  if (which == 2) *(int *)value = 2; /* Its memory type is the device's. */
  else *value = pointer;
  return 0;
}
int cuFuncGetAttribute(int *value, int which, void *kernel) { *value = which == 0 ? 1024 : 0; return 0; }
int cuModuleLoadData(void **module, const void *image) { *module = &envpin_stand_in; return 0; }
int cuModuleGetFunction(const char **kernel, void *module, const char *name) { *kernel = strdup(name); return 0; }
int cuLaunchKernel(const char *kernel, int gx, int gy, int gz, int bx, int by, int bz, int shared, void *stream,
                   int ***parameters, void **extra) {
  if (!strcmp(kernel, "answer") && !fault("wrong")) **parameters[0] = 42;
  return 0;
}
int cuGetErrorString(int error, const char **text) { *text = "the stand-in driver stops here"; return 0; }
/* NVIDIA's runtime asks for these first. CUDA_ERROR_NO_DEVICE lets torch go on with the CPU. */
int cuGetExportTable(void **table, void *id) { return 100; }
int cuGetProcAddress(const char *name, void **function) { *function = 0; return 100; }
int cuGetProcAddress_v2(const char *name, void **function) { *function = 0; return 100; }

int nvmlInit_v2(void) { return 0; }
int nvmlSystemGetDriverVersion(char *version, int size) { strncpy(version, "595.1.1", size); return 0; }
