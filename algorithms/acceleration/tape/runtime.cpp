// What every tape needs: the loop over its steps, and matrix products.

#include <pthread.h>
#include <sched.h>

#include <cstdlib>

#include "vectors.h"

namespace {

INLINE Size least(Size a, Size b) { return a < b ? a : b; }
INLINE Size count_of(Size size, Size each) { return (size + each - 1) / each; }

// A product is computed in tiles, whose sums fill most of the vector registers.
constexpr int kMostVectors = kLanes == 16 ? 4 : 2;
constexpr int tile_height(int vectors) { return vectors == kMostVectors ? 6 : 8; }
// A strip of the left factor stays in the L1 cache, and a block of the right one in L2.
constexpr Size kStripHeight = 24, kBlockDepth = 288, kBlockWidth = kLanes == 16 ? 576 : 288;

struct Matrices {
  float* data;
  Size apart, down, right;
  Matrices from(Size number, Size i, Size j) const {
    return {data + number * apart + i * down + j * right, apart, down, right};
  }
};

// As `Tape._entry` lays them out. With `packed`, `b.data` is what `pack` wrote.
struct Product {
  Size count, height, width, depth, packed;
  Matrices a, b, out;
};

// The right factor is cut into panels of this many columns, as few and as even as can be.
INLINE Size panel_width(Size width) {
  const Size vectors = count_of(width, kLanes);
  return count_of(vectors, count_of(vectors, kMostVectors)) * kLanes;
}

INLINE void transpose(Vec* v) {  // By perfect shuffles.
#pragma GCC unroll 4
  for (int round = 1; round < kLanes; round *= 2) {
    Vec mixed[kLanes];
#pragma GCC unroll 8
    for (int n = 0; n < kLanes / 2; ++n) {
      const Vec a = v[n], b = v[n + kLanes / 2];
#define LOW(i) (i % 2 ? b : a)[i / 2]
#define HIGH(i) (i % 2 ? b : a)[(i + kLanes) / 2]
      mixed[2 * n] = Vec{EACH_LANE(LOW)}, mixed[2 * n + 1] = Vec{EACH_LANE(HIGH)};
    }
#pragma GCC unroll 16
    for (int n = 0; n < kLanes; ++n) v[n] = mixed[n];
  }
}

// Writes `b` [depth, width] as panels [depth, panel], padded with zeros to whole vectors.
void pack_panels(Matrices b, Size depth, Size width, Size panel, float* to) {
  if (b.down != 1 || b.right == 1) {
    for (Size left = 0; left < width; left += panel, to += depth * panel)
      for (Size k = 0; k < depth; ++k)
        for (Size j = left; j < least(left + panel, width); j += kLanes)
          *(Vec*)(to + k * panel + j - left) =
              load(b.from(0, k, j).data, b.right, least(kLanes, width - j));
    return;
  }
  for (Size j = 0; j < width; j += kLanes) {
    float* column = to + j / panel * depth * panel + j % panel;
    for (Size k = 0; k < depth; k += kLanes) {
      const int lines = least(kLanes, depth - k);
      Vec v[kLanes];
#pragma GCC unroll 16
      for (int n = 0; n < kLanes; ++n)
        v[n] = j + n < width ? load(b.from(0, k, j + n).data, 1, lines) : Vec{};
      transpose(v);
#pragma GCC unroll 16
      for (int n = 0; n < kLanes; ++n)
        if (n < lines) *(Vec*)(column + (k + n) * panel) = v[n];
    }
  }
}

// A strip of `a` [height, depth] times one panel, of which `width` columns count.
template <int vectors>
void times_panel(Matrices a, const float* panel, Size pitch, Matrices out, Size height, Size width,
                 Size depth, bool adds) {
  constexpr int kHeight = tile_height(vectors);
  for (Size top = 0; top < height; top += kHeight) {
    const float* rows[kHeight];  // A tile past the end repeats the last row.
    Vec sums[kHeight][vectors];
#pragma GCC unroll 8
    for (int r = 0; r < kHeight; ++r) {
      const Size row = least(top + r, height - 1);
      rows[r] = a.data + row * a.down;
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        sums[r][v] = Vec{};
        __builtin_prefetch(out.data + row * out.down + v * kLanes, 1);
      }
    }
    const float* line = panel;
#pragma GCC unroll 2
    for (Size at = 0; line < panel + depth * pitch; line += pitch, at += a.right) {
      Vec b[vectors];
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) b[v] = ((const Vec*)line)[v];
#pragma GCC unroll 8
      for (int r = 0; r < kHeight; ++r)
#pragma GCC unroll 4
        for (int v = 0; v < vectors; ++v) sums[r][v] += rows[r][at] * b[v];
    }
#pragma GCC unroll 8
    for (int r = 0; r < kHeight; ++r) {
      if (top + r == height) break;
#pragma GCC unroll 4
      for (int v = 0; v < vectors; ++v) {
        float* to = out.data + (top + r) * out.down + v * kLanes;
        const int count = v + 1 < vectors ? kLanes : width - v * kLanes;
        store(to, 1, count, adds ? sums[r][v] + load(to, 1, count) : sums[r][v]);
      }
    }
  }
}

constexpr decltype(&times_panel<1>) kByVectors[] = {
    times_panel<1>, times_panel<2>, times_panel<kMostVectors - 1>, times_panel<kMostVectors>};

// `panels` are `apart` floats apart.
void times_block(Matrices a, const float* panels, Size panel, Size apart, Matrices out, Size height,
                 Size width, Size depth, bool adds) {
  alignas(64) float copy[kBlockDepth * 32];
  for (Size top = 0; top < height; top += kStripHeight) {
    const Size rows = least(kStripHeight, height - top);
    Matrices strip = a.from(0, top, 0);
    if (a.down == 1 && a.right % 64 == 0 && width > panel) {  // They would share few cache sets.
      pack_panels({strip.data, 0, a.right, 1}, depth, rows, 32, copy);
      strip = {copy, 0, 1, 32};
    }
    for (Size j = 0; j < width; j += panel) {
      const Size columns = least(panel, width - j);
      kByVectors[(columns - 1) / kLanes](strip, panels + j / panel * apart, panel,
                                         out.from(0, top, j), rows, columns, depth, adds);
    }
  }
}

float* scratch() {
  thread_local struct Block {
    float* data = (float*)std::aligned_alloc(64, 4 * kBlockDepth * kBlockWidth);
    ~Block() { std::free(data); }
  } block;
  return block.data;
}

// Denormal numbers, into which the moments of an unused weight decay, are many times slower.
struct WithoutDenormals {
#ifdef __x86_64__
  const unsigned before = __builtin_ia32_stmxcsr();
  WithoutDenormals() { __builtin_ia32_ldmxcsr(before | 0x8040); }
  ~WithoutDenormals() { __builtin_ia32_ldmxcsr(before); }
#endif
};

struct Step {
  void (*function)(const void* arguments, Size part, Size parts);
  Size parts, offered;
  const void* arguments;
};

// A thread that takes the second half of an `offered` step, if it gets a core in time. OpenMP's
// would spin, and be waited for, while another role has that core. This one sleeps.
struct {
  pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
  pthread_cond_t wanted = PTHREAD_COND_INITIALIZER, done = PTHREAD_COND_INITIALIZER;
  const Step *waiting = nullptr, *running = nullptr;
} helper;

// Waking a thread takes as long as half a product, so each gives way a few times before it sleeps.
template <class Condition>
void linger(Condition is_met) {
  for (int turn = 0; turn < 1000 && !is_met(); ++turn) {
    pthread_mutex_unlock(&helper.lock);
    sched_yield();
    pthread_mutex_lock(&helper.lock);
  }
}

void* help(void*) {
  [[maybe_unused]] WithoutDenormals here;
  pthread_mutex_lock(&helper.lock);
  while (true) {
    while (!helper.waiting) pthread_cond_wait(&helper.wanted, &helper.lock);
    const Step* step = helper.running = helper.waiting;
    helper.waiting = nullptr;
    pthread_mutex_unlock(&helper.lock);
    step->function(step->arguments, 1, 2);
    pthread_mutex_lock(&helper.lock);
    helper.running = nullptr;
    pthread_cond_broadcast(&helper.done);
    linger([] { return helper.waiting; });
  }
}

void run_with_helper(const Step* step) {
  static pthread_t thread;
  [[maybe_unused]] static const int failed = pthread_create(&thread, nullptr, help, nullptr);
  pthread_mutex_lock(&helper.lock);
  const bool is_offered = !helper.waiting;
  if (is_offered) helper.waiting = step;
  pthread_mutex_unlock(&helper.lock);
  pthread_cond_signal(&helper.wanted);
  step->function(step->arguments, 0, 2);

  pthread_mutex_lock(&helper.lock);
  const bool is_taken = is_offered && helper.waiting != step;
  if (helper.waiting == step) helper.waiting = nullptr;
  linger([step] { return helper.running != step; });
  while (helper.running == step) pthread_cond_wait(&helper.done, &helper.lock);
  pthread_mutex_unlock(&helper.lock);
  if (!is_taken) step->function(step->arguments, 1, 2);
}

}  // namespace

extern "C" {

// Each part takes its share of the rows of all the products.
void multiply(const Product& p, Size part, Size parts) {
  const Size panel = panel_width(p.width), panels = count_of(p.width, panel);
  const Size block_width = kBlockWidth / panel * panel;
  const Size block_depth = count_of(p.depth, count_of(p.depth, kBlockDepth));
  const Size end = p.count * p.height * (part + 1) / parts;
  for (Size row = p.count * p.height * part / parts, height; row < end; row += height) {
    const Size n = row / p.height, i = row % p.height;
    height = least(p.height - i, end - row);
    for (Size j = 0; j < p.width; j += block_width)
      for (Size k = 0; k < p.depth; k += block_depth) {
        const Size width = least(block_width, p.width - j), depth = least(block_depth, p.depth - k);
        float* block = p.b.data + (n * panels * panel + j) * p.depth + k * panel;
        if (!p.packed) pack_panels(p.b.from(n, k, j), depth, width, panel, block = scratch());
        times_block(p.a.from(n, i, k), block, panel, panel * (p.packed ? p.depth : depth),
                    p.out.from(n, i, j), height, width, depth, k > 0);
      }
  }
}

// Packs all of `b` into `out`.
void pack(const Product& p, Size, Size) {
  const Size panel = panel_width(p.width), each = count_of(p.width, panel) * panel * p.depth;
  for (Size n = 0; n < p.count; ++n)
    pack_panels(p.b.from(n, 0, 0), p.depth, p.width, panel, p.out.data + n * each);
}

// The split into parts is fixed, so sums come out the same in every run.
void run(const Step* steps, Size count) {
  [[maybe_unused]] WithoutDenormals here;
  for (const Step* step = steps; step < steps + count; ++step) {
    if (step->parts == 1) {
      step->offered ? run_with_helper(step) : step->function(step->arguments, 0, 1);
      continue;
    }
#pragma omp parallel for
    for (Size part = 0; part < step->parts; ++part) {
      [[maybe_unused]] WithoutDenormals there;
      step->function(step->arguments, part, step->parts);
    }
  }
}
}
