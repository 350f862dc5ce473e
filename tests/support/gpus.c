/* Stands in for NVIDIA's libnvidia-ml.so.1, and for the few calls to libcuda.so.1 that the hook makes.
 *
 * Each call reads the file that STAND_IN_GPUS names, whose lines are "GPU KEY VALUE". A key that is
 * not there is not supported. gpus.py writes the file, and lists the keys.
 */
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

enum { OK = 0, INVALID_ARGUMENT = 2, NOT_SUPPORTED = 3, INSUFFICIENT_SIZE = 7 };
typedef unsigned long long u64;
typedef intptr_t Handle; /* The index plus 1, since a handle must not be null. */

static int find(Handle gpu, const char *key, u64 *value) {
  FILE *file = fopen(getenv("STAND_IN_GPUS"), "r");
  char name[64];
  long index;
  u64 found;
  int status = NOT_SUPPORTED;
  while (status && file && fscanf(file, "%ld %63s %llu", &index, name, &found) == 3)
    if (index == gpu - 1 && !strcmp(name, key)) *value = found, status = OK;
  if (file) fclose(file);
  return status;
}

static u64 number(Handle gpu, const char *key) {
  u64 value = 0;
  find(gpu, key, &value);
  return value;
}

static int get(Handle gpu, const char *key, u64 *value) {
  while (number(gpu, "blocks")) usleep(20000);
  int error = number(gpu, "error");
  return error ? error : find(gpu, key, value);
}

static int get32(Handle gpu, const char *key, unsigned *value) {
  u64 wide = 0;
  int status = get(gpu, key, &wide);
  *value = wide;
  return status;
}

#define READS(function, key) \
  int nvmlDeviceGet##function(Handle gpu, unsigned *value) { return get32(gpu, key, value); }
READS(UtilizationRates, "busy_percent")
READS(PowerUsage, "power_mw")
READS(EnforcedPowerLimit, "power_limit_mw")
READS(CurrPcieLinkGeneration, "pcie_generation")
READS(CurrPcieLinkWidth, "pcie_lanes")
READS(MaxPcieLinkGeneration, "max_pcie_generation")
READS(MaxPcieLinkWidth, "max_pcie_lanes")
READS(PcieReplayCounter, "pcie_replays")

int nvmlInitWithFlags(unsigned flags) { return number(1, "init_error"); }
const char *nvmlErrorString(int error) { return "an error of the stand-in"; }
int nvmlDeviceGetCount_v2(unsigned *count) {
  for (*count = 0; number(*count + 1, "uuid");) ++*count;
  return OK;
}
int nvmlDeviceGetHandleByIndex_v2(unsigned index, Handle *gpu) { return *gpu = index + 1, OK; }
int nvmlDeviceGetName(Handle gpu, char *name, unsigned size) { return strcpy(name, "Stand-in"), OK; }
int nvmlDeviceGetUUID(Handle gpu, char *uuid, unsigned size) {
  snprintf(uuid, size, "GPU-00000000-0000-0000-0000-%012llx", number(gpu, "uuid"));
  return OK;
}
int nvmlDeviceGetMemoryInfo(Handle gpu, u64 *total_free_used) {
  return get(gpu, "memory_bytes", &total_free_used[2]);
}
int nvmlDeviceGetClockInfo(Handle gpu, unsigned type, unsigned *mhz) {
  return get32(gpu, type == 1 ? "sm_mhz" : type == 2 ? "memory_mhz" : "", mhz);
}
int nvmlDeviceGetMaxClockInfo(Handle gpu, unsigned type, unsigned *mhz) {
  return get32(gpu, type == 1 ? "max_sm_mhz" : "", mhz);
}
/* Like drivers before 535, it lacks this function's newer name. */
int nvmlDeviceGetCurrentClocksThrottleReasons(Handle gpu, u64 *bits) { return get(gpu, "reasons", bits); }
int nvmlDeviceGetViolationStatus(Handle gpu, unsigned policy, u64 *reference_and_time) {
  return get(gpu, policy == 0 ? "capped_ns" : policy == 1 ? "hot_ns" : "", &reference_and_time[1]);
}
int nvmlDeviceGetTotalEccErrors(Handle gpu, unsigned type, unsigned counter, u64 *count) {
  return get(gpu, type == 1 && counter == 0 ? "ecc_errors" : "", count);
}
int nvmlDeviceGetNvLinkState(Handle gpu, unsigned link, unsigned *is_up) {
  if (link >= number(gpu, "nvlinks")) return INVALID_ARGUMENT;
  return *is_up = link >= number(gpu, "nvlinks_down"), OK;
}
int nvmlDeviceGetNvLinkErrorCounter(Handle gpu, unsigned link, unsigned counter, u64 *count) {
  if (number(gpu, "is_blackwell")) return NOT_SUPPORTED;
  return get(gpu, counter == 0 ? "nvlink_errors" : counter == 1 ? "nvlink_recoveries" : "", count);
}

struct field { unsigned id, scope; int64_t at, latency; int type, status; u64 value; };
int nvmlDeviceGetFieldValues(Handle gpu, int count, struct field *fields) {
  for (struct field *each = fields; each < fields + count; each++) {
    const char *key = each->id == 208 ? "nvlink_errors" : each->id == 215 ? "nvlink_recoveries" : "";
    each->type = 3, each->status = get(gpu, key, &each->value);
  }
  return OK;
}
int nvmlDeviceGetComputeRunningProcesses_v3(Handle gpu, unsigned *count, unsigned *first_pid) {
  unsigned room = *count, pid = number(gpu, "pid");
  *count = pid != 0;
  if (*count > room) return INSUFFICIENT_SIZE;
  if (pid) *first_pid = pid;
  return OK;
}

/* STAND_IN_CONTEXTS holds a digit for each GPU on which this process has a context. */
int cuDeviceGetCount(unsigned *count) { return nvmlDeviceGetCount_v2(count); }
int cuDeviceGet(int *device, int index) { return *device = index, OK; }
int cuDevicePrimaryCtxGetState(int device, unsigned *flags, int *is_active) {
  const char *contexts = getenv("STAND_IN_CONTEXTS");
  return *is_active = contexts && strchr(contexts, '0' + device), OK;
}
int cuDeviceGetUuid(unsigned char *uuid, int device) {
  u64 value = number(device + 1, "uuid");
  for (int i = 15; i >= 0; i--, value >>= 8) uuid[i] = value;
  return OK;
}
