// What the kernels share.
// Arrays are contiguous float32. GCC and Clang map `Vec` to the vector unit of the CPU at hand.

#pragma once

#include <cstdint>

using Size = int64_t;
constexpr int kLanes = 8;  // Also the size of SimNorm's groups.
typedef float Vec __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef const Vec* __restrict__ In;

// Both give back an `x` that is NaN.
template <class V>
inline V at_least(V x, decltype(x) low) { return low > x ? low : x; }
template <class V>
inline V at_most(V x, decltype(x) high) { return high < x ? high : x; }

// In every lane, the result of joining all lanes.
template <class Join>
inline Vec fold(Vec v, Join join) {
  v = join(v, Vec{v[1], v[0], v[3], v[2], v[5], v[4], v[7], v[6]});
  v = join(v, Vec{v[2], v[3], v[0], v[1], v[6], v[7], v[4], v[5]});
  return join(v, Vec{v[4], v[5], v[6], v[7], v[0], v[1], v[2], v[3]});
}
inline Vec sum(Vec v) { return fold(v, [](Vec a, Vec b) { return a + b; }); }
inline Vec max(Vec v) { return fold(v, [](Vec a, Vec b) { return at_least(a, b); }); }

// e^x as 2^k · 2^f with |f| ≤ 1/2, for x ≤ 80. The polynomial is within 1e-7 of 2^f. The floor
// keeps denormal numbers, which are slow, out of what follows.
template <class V>
inline V exponential(V x) {
  constexpr float kRound = 0x1.8p23f + 127;  // Leaves k + 127, its exponent, in the lowest bits.
  const V power = at_least(x, V{} - 40) * 1.442695041f, k = power + kRound;
  const V f = power - (k - kRound), f2 = f * f;
  const V high = 0.240222421f + 0.0555073375f * f + (0.00967151297f + 0.00132647274f * f) * f2;
  return (1 + 0.693146978f * f + high * f2) * V(decltype(x < x)(k) << 23);
}

// Calls `work(part, head, row)` for each row of [heads, rows], in `parts` threads. The split is
// fixed, so sums come out the same in every run.
template <class Work>
void each_row(Size parts, Size heads, Size rows, Work work) {
#pragma omp parallel for if (parts > 1)
  for (Size part = 0; part < parts; ++part)
    for (Size head = 0; head < heads; ++head)
      for (Size row = rows * part / parts, end = rows * (part + 1) / parts; row < end; ++row)
        work(part, head, head * rows + row);
}
