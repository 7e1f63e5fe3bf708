// One step of Adam with gradient clipping, for all of an optimiser's parameters.

#include "vectors.h"

namespace {

float sum_of_squares(Size size, const float* x) {
  Vec total{};
  Size i = 0;
  for (; i + kLanes <= size; i += kLanes) total += *(const Vec*)(x + i) * *(const Vec*)(x + i);
  for (; i < size; ++i) total[0] += x[i] * x[i];
  return sum(total)[0];
}

// A dead unit's moments would decay into denormal numbers, which are slow.
inline float flushed(float x) { return __builtin_fabsf(x) < 1e-34f ? 0 : x; }

// `tensors` has each parameter, its two moments and its count of steps.
void step(Size count, const Size* sizes, float** tensors, float** grads, const float* lrs,
          float rate, float eps, float max_norm, const float* loss, float* norm) {
  float total = 0;
  for (Size n = 0; n < count; ++n) total += sum_of_squares(sizes[n], grads[n]);
  *norm = __builtin_sqrtf(total);
  if (!__builtin_isfinite(*norm + *loss)) return;
  const float scale = __builtin_fminf(max_norm / (*norm + 1e-6f), 1);
  for (Size n = 0; n < count; ++n) {
    float *__restrict__ x = tensors[4 * n], *__restrict__ grad = grads[n];
    float *__restrict__ mean = tensors[4 * n + 1], *__restrict__ square = tensors[4 * n + 2];
    const float steps = ++*tensors[4 * n + 3];
    const float lr = lrs[n] * rate / (1 - __builtin_pow(0.9, steps));
    const float unbias = 1 / __builtin_sqrt(1 - __builtin_pow(0.999, steps));
    for (Size i = 0; i < sizes[n]; ++i) {
      const float g = grad[i] * scale;
      mean[i] = flushed(mean[i] + 0.1f * (g - mean[i]));
      square[i] = flushed(0.999f * square[i] + 0.001f * g * g);
      x[i] -= lr * mean[i] / (__builtin_sqrtf(square[i]) * unbias + eps);
    }
  }
}

}  // namespace

extern "C" {
auto adam = step;
}
