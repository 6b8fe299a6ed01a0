// As much of CUDA as our generated kernels use, for g++.
//
// Each lane of a warp is a coroutine, which runs until it must wait for the others. Lanes and warps
// go from the last to the first, so a text that counts on any order without asking for it fails.
#include <math.h>
#include <string.h>
#include <ucontext.h>

#define __global__
#define LAUNCHER(name)                                                                    \
  extern "C" const char* launch_##name(unsigned blocks, unsigned threads, void** given) { \
    static void** arguments;                                                              \
    arguments = given;                                                                    \
    return run_grid(blocks, threads, [] { call(name, arguments); });                      \
  }

static struct { unsigned x; } threadIdx, blockIdx, blockDim, gridDim;
static ucontext_t scheduler, lanes[32];
static char stacks[32][1 << 18];
static unsigned waiting;
inline const char* problem;  // `inline` makes it one variable for all the modules in a process

// The sanitizer calls this for each report, besides printing it. It knows only the first module's.
extern "C" void __ubsan_on_report() { problem = "its behaviour is undefined"; }

static void __syncwarp() {
  waiting++;
  swapcontext(&lanes[threadIdx.x % 32], &scheduler);
}

template <class T> static T __shfl_xor_sync(unsigned mask, T value, int distance) {
  static T offered[32];
  if (mask != 0xffffffff) problem = "a shuffle leaves out some lanes";
  offered[threadIdx.x % 32] = value;
  __syncwarp();
  value = offered[(threadIdx.x % 32) ^ distance];
  __syncwarp();
  return value;
}

template <class To, class From> static To same_bits(From from) {
  To to;
  memcpy(&to, &from, sizeof to);
  return to;
}
#define __float_as_int same_bits<int, float>
#define __int_as_float same_bits<float, int>
#define __double_as_longlong same_bits<long long, double>
#define __longlong_as_double same_bits<double, long long>

// CUDA is given the address of each argument. Braces make C++ take them in order.
template <class... Types> static void call(void (*kernel)(Types...), void** arguments) {
  struct InOrder {
    InOrder(void (*kernel)(Types...), Types... values) { kernel(values...); }
  };
  InOrder{kernel, *(Types*)*arguments++...};
}

static void run_warp(unsigned first, void (*thread)()) {
  for (int lane = 0; lane < 32; lane++) {
    if (!lanes[lane].uc_link) getcontext(&lanes[lane]);
    lanes[lane].uc_stack = {stacks[lane], 0, sizeof stacks[lane]};
    lanes[lane].uc_link = &scheduler;
    makecontext(&lanes[lane], thread, 0);
  }
  do {
    waiting = 0;
    for (int lane = 31; lane >= 0; lane--) {
      threadIdx.x = first + lane;
      swapcontext(&scheduler, &lanes[lane]);
    }
  } while (waiting == 32);
  if (waiting) problem = "some lanes of a warp wait for others that have ended";
}

static const char* run_grid(unsigned blocks, unsigned threads, void (*thread)()) {
  if (!blocks || !threads || threads % 32 || threads > 1024) return "its grid is not of whole warps";
  gridDim.x = blocks, blockDim.x = threads, problem = 0;
  for (blockIdx.x = blocks; blockIdx.x--;)
    for (unsigned warp = threads / 32; warp--;) run_warp(32 * warp, thread);
  return problem;
}
