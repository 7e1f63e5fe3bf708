// What follows a matrix product, fused so that each row is finished while it is in the L1 cache.
// Arrays are contiguous float32. GCC and Clang map `Vec` to the vector unit of the CPU at hand.

#include <cstdint>

namespace {

using Size = int64_t;
constexpr int kLanes = 8;  // Also the size of SimNorm's groups.
typedef float Vec __attribute__((vector_size(4 * kLanes), aligned(4)));
typedef uint32_t Bits __attribute__((vector_size(4 * kLanes)));
typedef const Vec* __restrict__ In;

// Both give back an `x` that is NaN.
inline Vec at_least(Vec x, Vec low) { return low > x ? low : x; }
inline Vec at_most(Vec x, Vec high) { return high < x ? high : x; }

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
inline Vec exponential(Vec x) {
  constexpr float kRound = 0x1.8p23f + 127;  // Leaves k + 127, its exponent, in the lowest bits.
  const Vec power = at_least(x, Vec{} - 40) * 1.442695041f, k = power + kRound;
  const Vec f = power - (k - kRound), f2 = f * f;
  const Vec high = 0.240222421f + 0.0555073375f * f + (0.00967151297f + 0.00132647274f * f) * f2;
  return (1 + 0.693146978f * f + high * f2) * Vec(Bits(k) << 23);
}

struct Mish {  // With e = exp(x) and n = e·(e + 2), mish(x) = x·n / (n + 2).
  static Vec forward(Vec x) {
    const Vec e = exponential(at_most(x, Vec{} + 20)), n = e * (e + 2);
    return x * n / (n + 2);
  }
  static Vec backward(Vec x, Vec grad) {
    const Vec e = exponential(at_most(x, Vec{} + 20)), n = e * (e + 2), w = 1 / (n + 2);
    return grad * w * (n + 4 * x * e * (e + 1) * w);
  }
};

struct SimNorm {
  static Vec forward(Vec x) {
    const Vec e = exponential(x - max(x));
    return e / sum(e);
  }
  static Vec backward(Vec x, Vec grad) {
    const Vec y = forward(x);
    return y * (grad - sum(y * grad));
  }
};

// The mean of `term(i)` over a row of n vectors. Two sums, since each addition waits for the last.
template <class Term>
inline float mean_of(Size n, Term term) {
  Vec even{}, odd = n % 2 ? term(n - 1) : Vec{};
  for (Size i = 1; i < n; i += 2) even += term(i - 1), odd += term(i);
  return sum(even + odd)[0] * (1.f / (n * kLanes));
}

// Writes (x + bias)·dropout, less its mean, to `out`, which may be `x`. Returns 1 / its spread.
inline float centre(Size n, const Vec* x, In bias, In dropout, Vec* out) {
  const float mean =
      dropout ? mean_of(n, [&](Size i) -> Vec { return out[i] = (x[i] + bias[i]) * dropout[i]; })
              : mean_of(n, [&](Size i) -> Vec { return out[i] = x[i] + bias[i]; });
  const float variance = mean_of(n, [&](Size i) -> Vec { return out[i] -= mean, out[i] * out[i]; });
  return 1 / __builtin_sqrtf(variance + 1e-5f);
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

// activation(LayerNorm((x + bias)·dropout)), for x [heads, rows, width]. `out` may be `x`.
template <class Activation>
void normed(Size parts, Size heads, Size rows, Size width, const Vec* x, In dropout, In biases,
            In gains, In shifts, Vec* out) {
  const Size n = width / kLanes;
  each_row(parts, heads, rows, [=](Size, Size head, Size row) {
    In gain = gains + head * n, shift = shifts + head * n, mask = dropout ? dropout + row * n : 0;
    Vec* y = out + row * n;
    const float scale = centre(n, x + row * n, biases + head * n, mask, y);
    for (Size i = 0; i < n; ++i) y[i] = Activation::forward(y[i] * scale * gain[i] + shift[i]);
  });
}

// Writes the gradient of x to `out`, and adds those of bias, gain and shift to `sums`, which is
// [parts, 3, heads, width]. Repeating the forward pass costs less than storing it.
template <class Activation>
void normed_backward(Size parts, Size heads, Size rows, Size width, In x, In dropout, In biases,
                     In gains, In shifts, In grads, Vec* out, Vec* sums) {
  const Size n = width / kLanes;
  each_row(parts, heads, rows, [=](Size part, Size head, Size row) {
    In gain = gains + head * n, shift = shifts + head * n, mask = dropout ? dropout + row * n : 0;
    In grad = grads + row * n;
    Vec* d_bias = sums + (3 * part * heads + head) * n;
    Vec *d_gain = d_bias + heads * n, *d_shift = d_gain + heads * n, *d = out + row * n;

    Vec unit[n];
    const float scale = centre(n, x + row * n, biases + head * n, mask, unit);
    for (Size i = 0; i < n; ++i) {
      unit[i] *= scale;
      d[i] = Activation::backward(unit[i] * gain[i] + shift[i], grad[i]);
    }
    const float mean = mean_of(n, [&](Size i) -> Vec {
      d_shift[i] += d[i], d_gain[i] += d[i] * unit[i];
      return d[i] *= gain[i];
    });
    const float along = mean_of(n, [&](Size i) -> Vec { return d[i] * unit[i]; });
    for (Size i = 0; i < n; ++i) {
      const Vec slope = (d[i] - mean - unit[i] * along) * scale;
      d_bias[i] += d[i] = mask ? slope * mask[i] : slope;
    }
  });
}

// Scalars as bins. Each kernel gives a number for each row of logits [heads, rows, bins], and
// unless `slopes` is null that number's gradient. A row is padded to whole vectors.

constexpr float kLimit = 10;  // LIMIT in bins.py.

inline Vec bin_numbers(Size i) { return Vec{0, 1, 2, 3, 4, 5, 6, 7} + float(i * kLanes); }

// Leaves logits less their largest in `x`, and their exponentials in `e`. Returns the sum of those.
inline float softmax_terms(Size n, Size bins, const float* logits, Vec* x, Vec* e) {
  x[n - 1] = Vec{} - 1e30f;
  __builtin_memcpy(x, logits, bins * sizeof(float));
  Vec top = x[0], total{};
  for (Size i = 1; i < n; ++i) top = at_least(x[i], top);
  top = max(top);
  for (Size i = 0; i < n; ++i) total += e[i] = exponential(x[i] -= top);
  return sum(total)[0];
}

void decoded(Size parts, Size heads, Size rows, Size bins, const float* logits, float* out,
             float* slopes) {
  const Size n = (bins + kLanes - 1) / kLanes;
  const float step = 2 * kLimit / (bins - 1), middle = (bins - 1) / 2.f;
  each_row(parts, heads, rows, [=](Size, Size, Size row) {
    Vec x[n], e[n], moment{};
    const float total = softmax_terms(n, bins, logits + row * bins, x, e);
    for (Size i = 0; i < n; ++i) moment += e[i] * (x[i] = (bin_numbers(i) - middle) * step);
    const float mean = sum(moment)[0] / total, size = __builtin_expm1f(__builtin_fabsf(mean));
    out[row] = __builtin_copysignf(size, mean);
    if (!slopes) return;
    for (Size i = 0; i < n; ++i) e[i] *= (x[i] - mean) * ((size + 1) / total);
    __builtin_memcpy(slopes + row * bins, e, bins * sizeof(float));
  });
}

// `positions` [rows] are the targets, counted in bins. All heads share them.
void two_hot_loss(Size parts, Size heads, Size rows, Size bins, const float* logits,
                  const float* positions, float* out, float* slopes) {
  const Size n = (bins + kLanes - 1) / kLanes;
  each_row(parts, heads, rows, [=](Size, Size head, Size row) {
    Vec x[n], e[n], matched{};
    const float total = softmax_terms(n, bins, logits + row * bins, x, e);
    for (Size i = 0; i < n; ++i) {
      const Vec distance = bin_numbers(i) - positions[row - head * rows];
      const Vec near = at_least(1 - at_least(distance, -distance), Vec{});
      const Vec share = bin_numbers(i) < float(bins) ? near : Vec{};
      matched += share * x[i];
      e[i] = e[i] * (1 / total) - share;
    }
    out[row] = __builtin_logf(total) - sum(matched)[0];
    if (slopes) __builtin_memcpy(slopes + row * bins, e, bins * sizeof(float));
  });
}

}  // namespace

extern "C" {
auto mish = normed<Mish>;
auto mish_backward = normed_backward<Mish>;
auto simnorm = normed<SimNorm>;
auto simnorm_backward = normed_backward<SimNorm>;
auto decode = decoded;
auto cross_entropy = two_hot_loss;
}
