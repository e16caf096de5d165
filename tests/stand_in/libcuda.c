// A stand-in for libcuda.so.1, with two devices. Their memory is host memory between guard pages. A launch runs the
// code that emulator.py made of the kernel, one thread at a time, each on a fiber if the kernel has barriers.
#define _GNU_SOURCE
#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>

enum { SUCCESS = 0, INVALID_VALUE = 1, OUT_OF_MEMORY = 2, INVALID_CONTEXT = 201, INVALID_HANDLE = 400 };
enum { MAX_THREADS = 1024, MAX_HANDLES = 65536, PAGE = 4096 };

// What emulator.py reads and writes.

enum { FORWARDS, BACKWARDS, SHUFFLED };
long thread_order, last_device;
long divergent_barriers, early_exits, dead_streams;  // Counts of faults that a GPU would let pass unnoticed.
struct { unsigned thread[3], block_size[3], block[3], grid_size[3]; } registers;
struct {
  void (*entry)(void **arguments);
  long has_barriers, shared_count;
  struct { void *start; long size; } shared[32];
} next_kernel;

// Devices and contexts. Each device has one context, and each host thread a stack of them.

enum { FIRST_CONTEXT = 0x1000 };
static __thread long contexts[64];
static __thread int depth;

static long current(void) { return depth ? contexts[depth - 1] : 0; }
static int succeed(void) { return SUCCESS; }
int cuInit(unsigned) { return SUCCESS; }
int cuDriverGetVersion(int *version) { return *version = 13000, SUCCESS; }
static int device_count(int *count) { return *count = 2, SUCCESS; }
static int device_get(int *device, int number) { return *device = number, SUCCESS; }
static int device_name(char *name, int size, int) { return snprintf(name, size, "Stand-in GPU"), SUCCESS; }
static int device_uuid(char *uuid, int device) { return memset(uuid, device + 1, 16), SUCCESS; }
static int context_retain(long *context, int device) { return *context = FIRST_CONTEXT + device, SUCCESS; }
static int context_get(long *context) { return *context = current(), SUCCESS; }
static int context_push(long context) { return contexts[depth++] = context, SUCCESS; }

static int device_attribute(int *value, int attribute, int) {
  enum { MULTIPROCESSORS = 16, CAPABILITY_MAJOR = 75, CAPABILITY_MINOR = 76 };
  switch (attribute) {
    case MULTIPROCESSORS: *value = 132; break;
    case CAPABILITY_MAJOR: *value = 9; break;
    case CAPABILITY_MINOR: *value = 0; break;
    default: *value = 1;
  }
  return SUCCESS;
}

static int context_pop(long *context) {
  if (!depth) return INVALID_CONTEXT;
  if (context) *context = current();
  depth--;
  return SUCCESS;
}

static int context_set(long context) {
  context_pop(NULL);
  return context ? context_push(context) : SUCCESS;
}

static int device_of(int *device, long context) {
  if (!context && !(context = current())) return INVALID_CONTEXT;
  *device = context - FIRST_CONTEXT;
  return SUCCESS;
}

static int current_device(int *device) { return device_of(device, 0); }

// Streams and events. All work is done at once, so a stream only has to be alive.

enum { FIRST_STREAM = 0x100000 };
static bool is_destroyed[MAX_HANDLES];
static long stream_count;

static int stream_check(long stream) {
  long number = stream - FIRST_STREAM;
  if (number < 0 || number >= MAX_HANDLES || (number < stream_count && !is_destroyed[number])) return SUCCESS;
  dead_streams++;
  return INVALID_HANDLE;
}

static int stream_create(long *stream) { return *stream = FIRST_STREAM + stream_count++, SUCCESS; }
static int stream_destroy(long stream) { return is_destroyed[stream - FIRST_STREAM] = true, SUCCESS; }
static int stream_context(long stream, long *context) { return *context = current(), stream_check(stream); }
static int new_handle(void **handle) { return *handle = calloc(1, 16), SUCCESS; }
static int zero_attribute(int *value) { return *value = 0, SUCCESS; }
static int error_text(int, const char **text) { return *text = "STAND_IN_ERROR", SUCCESS; }
static int event_interval(float *ms, double *start, double *end) { return *ms = *end - *start, SUCCESS; }

static int event_record(double *ms) {
  struct timespec now;
  clock_gettime(CLOCK_MONOTONIC, &now);
  *ms = now.tv_sec * 1e3 + now.tv_nsec * 1e-6;
  return SUCCESS;
}

// Memory. An allocation ends where a guard page begins, and starts out as rubbish.

typedef struct { char *start, *mapping; size_t size, mapping_size; } Allocation;
static Allocation allocations[MAX_HANDLES];
static int allocation_count;

static size_t round_up(size_t size, size_t unit) { return (size + unit - 1) / unit * unit; }
static int memory_info(size_t *available, size_t *total) { return *available = *total = 4ull << 30, SUCCESS; }

static int allocate(char **start, size_t size) {
  if (!current()) return INVALID_CONTEXT;
  if (!size) return INVALID_VALUE;
  size_t padded = round_up(size, 8), usable = round_up(size, PAGE);
  char *mapping = mmap(NULL, usable + 2 * PAGE, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
  if (mapping == MAP_FAILED || allocation_count == MAX_HANDLES) return OUT_OF_MEMORY;
  mprotect(mapping + PAGE, usable, PROT_READ | PROT_WRITE);
  *start = memset(mapping + PAGE + usable - padded, 0xA5, padded);
  allocations[allocation_count++] = (Allocation){*start, mapping, size, usable + 2 * PAGE};
  return SUCCESS;
}

static int release(char *start) {
  for (Allocation *each = allocations; each < allocations + allocation_count; each++)
    if (each->start == start) {
      munmap(each->mapping, each->mapping_size);
      *each = allocations[--allocation_count];
      return SUCCESS;
    }
  return INVALID_VALUE;
}

static int copy(char *target, char *source, size_t size, char *on_device) {
  for (Allocation *each = allocations; each < allocations + allocation_count; each++)
    if (on_device >= each->start && on_device + size <= each->start + each->size)
      return memmove(target, source, size), SUCCESS;
  return INVALID_VALUE;
}

static int upload(char *target, char *source, size_t size) { return copy(target, source, size, target); }
static int download(char *target, char *source, size_t size) { return copy(target, source, size, source); }

static int upload_on(char *target, char *source, size_t size, long stream) {
  return stream_check(stream) ?: upload(target, source, size);
}

static int download_on(char *target, char *source, size_t size, long stream) {
  return stream_check(stream) ?: download(target, source, size);
}

// Launches. The switch between fibers is by hand, as swapcontext makes a system call each time.

enum { SAVED_REGISTERS = 6, STACK_WORDS = 2056 };
void switch_fiber(void **from, void *to);
__asm__(".pushsection .text; .globl switch_fiber; .hidden switch_fiber; switch_fiber:\n"
        "push %rbp; push %rbx; push %r12; push %r13; push %r14; push %r15\n"
        "mov %rsp, (%rdi); mov %rsi, %rsp\n"
        "pop %r15; pop %r14; pop %r13; pop %r12; pop %rbx; pop %rbp; ret; .popsection");

typedef struct { _Alignas(16) void *stack[STACK_WORDS]; void *resume; int barrier; bool is_done; } Fiber;
static Fiber fibers[MAX_THREADS], *running;
static void *scheduler, **arguments;

void wait_at_barrier(int barrier) {
  running->barrier = barrier;
  switch_fiber(&running->resume, scheduler);
}

static void run_fiber(void) {
  next_kernel.entry(arguments);
  running->is_done = true;
  switch_fiber(&running->resume, scheduler);
}

static void unravel(unsigned index[3], long number, const unsigned size[3]) {
  index[0] = number % size[0];
  index[1] = number / size[0] % size[1];
  index[2] = number / size[0] / size[1];
}

static void arrange(int *order, int count) {
  for (int i = 0; i < count; i++) order[i] = thread_order == BACKWARDS ? count - 1 - i : i;
  for (int i = count - 1; thread_order == SHUFFLED && i > 0; i--) {
    int other = rand() % (i + 1), kept = order[i];
    order[i] = order[other];
    order[other] = kept;
  }
}

static void run_threads(int threads) {
  int order[MAX_THREADS];
  arrange(order, threads);
  for (int i = 0; i < threads; i++) {
    unravel(registers.thread, order[i], registers.block_size);
    next_kernel.entry(arguments);
  }
}

// Each round takes every thread to its next barrier, which must be the same one for all.
static void run_fibers(int threads) {
  for (Fiber *fiber = fibers; fiber < fibers + threads; fiber++) {
    fiber->stack[STACK_WORDS - 2] = run_fiber;  // Where the first switch returns to, aligned as after a call.
    fiber->resume = &fiber->stack[STACK_WORDS - 2 - SAVED_REGISTERS];
    fiber->is_done = false;
  }
  for (int left = threads; left;) {
    int order[MAX_THREADS], barrier = -1;
    arrange(order, threads);
    for (int i = 0; i < threads; i++) {
      running = &fibers[order[i]];
      if (running->is_done) continue;
      unravel(registers.thread, order[i], registers.block_size);
      switch_fiber(&scheduler, running->resume);
      if (running->is_done) left--;
      else if (barrier < 0) barrier = running->barrier;
      else if (barrier != running->barrier) divergent_barriers++;
    }
    if (left && left < threads) early_exits++;
  }
}

typedef struct { unsigned grid[3], block[3], shared_bytes; long stream; } Launch;

static int launch(const Launch *given, void *, void **given_arguments) {
  const unsigned *grid = given->grid, *block = given->block;
  long blocks = (long)grid[0] * grid[1] * grid[2], threads = (long)block[0] * block[1] * block[2];
  if (!blocks || !threads || threads > MAX_THREADS) return INVALID_VALUE;
  if (grid[0] > INT32_MAX || grid[1] > UINT16_MAX || grid[2] > UINT16_MAX) return INVALID_VALUE;
  if (!current()) return INVALID_CONTEXT;
  if (stream_check(given->stream)) return INVALID_HANDLE;

  last_device = current() - FIRST_CONTEXT;
  arguments = given_arguments;
  memcpy(registers.grid_size, grid, sizeof registers.grid_size);
  memcpy(registers.block_size, block, sizeof registers.block_size);
  for (long turn = 0; turn < blocks; turn++) {
    unravel(registers.block, thread_order == FORWARDS ? turn : blocks - 1 - turn, grid);
    for (int i = 0; i < next_kernel.shared_count; i++)
      memset(next_kernel.shared[i].start, thread_order == BACKWARDS ? 0xFF : 0x5A, next_kernel.shared[i].size);
    (next_kernel.has_barriers ? run_fibers : run_threads)(threads);
  }
  return SUCCESS;
}

// CUDA's bindings ask for every function by name.

int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t, int *status);

static const struct { const char *name; void *function; } FUNCTIONS[] = {
    {"cuInit", cuInit},
    {"cuDriverGetVersion", cuDriverGetVersion},
    {"cuGetProcAddress", cuGetProcAddress_v2},
    {"cuGetErrorName", error_text},
    {"cuGetErrorString", error_text},
    {"cuDeviceGetCount", device_count},
    {"cuDeviceGet", device_get},
    {"cuDeviceGetName", device_name},
    {"cuDeviceGetUuid", device_uuid},
    {"cuDeviceGetAttribute", device_attribute},
    {"cuDevicePrimaryCtxRetain", context_retain},
    {"cuCtxGetCurrent", context_get},
    {"cuCtxSetCurrent", context_set},
    {"cuCtxPushCurrent", context_push},
    {"cuCtxPopCurrent", context_pop},
    {"cuCtxGetDevice", current_device},
    {"cuMemGetInfo", memory_info},
    {"cuMemAlloc", allocate},
    {"cuMemFree", release},
    {"cuMemcpyHtoD", upload},
    {"cuMemcpyDtoH", download},
    {"cuMemcpyDtoD", upload},
    {"cuMemcpyHtoDAsync", upload_on},
    {"cuMemcpyDtoHAsync", download_on},
    {"cuMemcpyDtoDAsync", upload_on},
    {"cuLibraryLoadData", new_handle},
    {"cuLibraryGetKernel", new_handle},
    {"cuLibraryGetModule", new_handle},
    {"cuKernelGetFunction", new_handle},
    {"cuKernelGetLibrary", new_handle},
    {"cuKernelGetAttribute", zero_attribute},
    {"cuFuncGetAttribute", zero_attribute},
    {"cuLaunchKernelEx", launch},
    {"cuStreamCreate", stream_create},
    {"cuStreamCreateWithPriority", stream_create},
    {"cuStreamDestroy", stream_destroy},
    {"cuStreamSynchronize", stream_check},
    {"cuStreamGetCtx", stream_context},
    {"cuEventCreate", new_handle},
    {"cuEventRecord", event_record},
    {"cuEventElapsedTime", event_interval},
};

// A function that is not listed does nothing and succeeds, which suits those that wait, pin or clean up.
int cuGetProcAddress_v2(const char *name, void **function, int version, uint64_t, int *status) {
  if (status) *status = SUCCESS;
  *function = succeed;
  for (size_t i = 0; i < sizeof FUNCTIONS / sizeof *FUNCTIONS; i++)
    if (!strcmp(FUNCTIONS[i].name, name)) *function = FUNCTIONS[i].function;
  if (*function == current_device && version >= 13000) *function = device_of;  // CUDA 13 added a parameter.
  return SUCCESS;
}
