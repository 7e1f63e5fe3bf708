// What follows a matrix product, fused so that each row is finished while it is in the L1 cache.

#include "vectors.h"

namespace {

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
