// Enough of CUDA to run generated kernels on a CPU. A block's threads take turns between barriers.

#include <math.h>
#include <ucontext.h>

#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(threads)
#define __shared__ static
#define __expf expf
#define __fdividef(a, b) (float(a) / (b))
#define __int_as_float(bits) __builtin_bit_cast(float, unsigned(bits))
#define __float_as_int(x) __builtin_bit_cast(int, x)

static struct { unsigned x; } threadIdx, blockIdx;
static ucontext_t host, contexts[1024];
static char stacks[1024][1 << 15];
static int running;
static void (*enter)();

static void __syncthreads() { swapcontext(&contexts[threadIdx.x], &host); }

static float __shfl_xor_sync(unsigned, float x, int distance) {
  static float given[1024];
  given[threadIdx.x] = x;
  __syncthreads();
  x = given[threadIdx.x ^ distance];
  __syncthreads();
  return x;
}

static long long* arguments;

template <auto kernel, class... Pointers>
static void call(void (*)(long long, Pointers...)) {
  long long* next = arguments;
  struct InOrder { InOrder(long long rows, Pointers... all) { kernel(rows, all...); } };
  InOrder{*next++, (Pointers)*next++...};
  --running;
}

template <auto kernel>
static void launch(int blocks, int threads, long long* given) {
  arguments = given, enter = [] { call<kernel>(kernel); };
  for (blockIdx.x = 0; blockIdx.x < blocks; ++blockIdx.x) {
    for (int i = 0; i < threads; ++i) {
      getcontext(&contexts[i]);
      contexts[i].uc_stack = {stacks[i], 0, sizeof stacks[i]}, contexts[i].uc_link = &host;
      makecontext(&contexts[i], enter, 0);
    }
    for (running = threads; running;) {
      for (threadIdx.x = 0; threadIdx.x < threads; ++threadIdx.x) {
        swapcontext(&host, &contexts[threadIdx.x]);
      }
    }
  }
}
