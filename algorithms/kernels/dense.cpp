// A whole stack of dense layers, and its gradients, each in one call.
//
// Inside, values lie as [features, rows]. Vectors then run along the batch, so that no weight is
// ever rearranged and a layer with one output is as efficient as any other.

#include "vectors.h"

namespace {

#ifdef __AVX512F__
constexpr int kWide = 16, kTileHeight = 8;
#else
constexpr int kWide = 8, kTileHeight = 6;
#endif
typedef float Wide __attribute__((vector_size(4 * kWide), aligned(4)));
constexpr Size kTileWidth = 2 * kWide;

// Room for whole tiles, and a little more, or lines would compete for the same places in a cache.
inline Size pitch_of(Size length) { return (length + 31) / 32 * 32 + 16; }  // As in dense.py.
inline Wide& at(float* place) { return *reinterpret_cast<Wide*>(place); }

struct Matrix {
  float* data;
  Size down, right;
  float& operator()(Size i, Size j) const { return data[i * down + j * right]; }
  Matrix transposed() const { return {data, right, down}; }
};

template <int height, class Store>
inline void tile(Matrix a, Matrix b, Size depth, Size i, Size j, Store store) {
  Wide sums[height][2] = {};
  for (Size k = 0; k < depth; ++k) {
    __builtin_prefetch(&a(i, k + 12));
    const Wide left = at(&b(k, j)), right = at(&b(k, j) + kWide);
    for (int r = 0; r < height; ++r)
      sums[r][0] += a(i + r, k) * left, sums[r][1] += a(i + r, k) * right;
  }
  for (int r = 0; r < height; ++r) store(i + r, j, sums[r][0]), store(i + r, j + kWide, sums[r][1]);
}

// Gives each vector of a·b, which is [height, width], to `store`. `b` is contiguous to the right.
template <class Store>
void multiply(Size parts, Size height, Size width, Size depth, Matrix a, Matrix b, Store store) {
#pragma omp parallel for if (parts > 1) num_threads(parts)
  for (Size j = 0; j < width; j += kTileWidth) {
    Size i = 0;
    for (; i + kTileHeight <= height; i += kTileHeight) tile<kTileHeight>(a, b, depth, i, j, store);
    for (; i < height; ++i) tile<1>(a, b, depth, i, j, store);
  }
}

void copy(Size parts, Size height, Size width, Matrix from, Matrix to) {
#pragma omp parallel for if (parts > 1 && height * width > 4096) num_threads(parts)
  for (Size top = 0; top < height; top += 16)
    for (Size j = 0; j < width; ++j)
      for (Size i = top; i < height && i < top + 16; ++i) to(i, j) = from(i, j);
}

// The same, with zeros in the rest of each line of `to`.
void copy_padded(Size parts, Size height, Size width, Matrix from, Matrix to) {
  copy(parts, height, width, from, to);
  for (Size i = 0; i < height; ++i) __builtin_memset(&to(i, width), 0, 4 * (to.down - width));
}

enum Activation : Size { kRelu, kTanh, kElu, kNone };  // In the order of dense.py.

inline Wide activate(Size kind, Wide x) {
  if (kind == kRelu) return at_least(x, Wide{});
  if (kind == kTanh) return 1 - 2 / (exponential(at_most(2 * x, Wide{} + 40)) + 1);
  return kind == kElu ? (x > 0 ? x : exponential(at_most(x, Wide{})) - 1) : x;
}

// The gradient before an activation whose result was y.
inline Wide through(Size kind, Wide y, Wide grad) {
  if (kind == kRelu) return y > 0 ? grad : Wide{};
  if (kind == kTanh) return grad * (1 - y * y);
  return kind == kElu ? (y > 0 ? grad : grad * (y + 1)) : grad;
}

// `widths` has one more entry than there are layers, and `parameters` each one's weight and bias.
// Leaves the input and every layer's result in `kept`, which is [Σ widths, pitch_of(rows)].
void forward(Size parts, Size rows, Size layers, Size kind, const Size* widths, float** parameters,
             float* x, float* kept, float* out) {
  Matrix in{kept, pitch_of(rows), 1};
  copy_padded(parts, widths[0], rows, {x, 1, widths[0]}, in);
  for (Size l = 0; l < layers; ++l) {
    const Matrix weight{parameters[2 * l], widths[l], 1}, next{&in(widths[l], 0), in.down, 1};
    const float* bias = parameters[2 * l + 1];
    const Size own = l + 1 < layers ? kind : kNone;
    multiply(parts, widths[l + 1], rows, widths[l], weight, in,
             [=](Size i, Size j, Wide sum) { at(&next(i, j)) = activate(own, sum + bias[i]); });
    in = next;
  }
  copy(parts, widths[layers], rows, in, {out, 1, widths[layers]});
}

// Of a layer with input `in`, whose result has the gradient `grad`.
void parameter_gradients(Size parts, Size rows, Size inputs, Size outputs, Matrix in, Matrix grad,
                         float* scratch, float* for_weight, float* for_bias) {
  const Matrix by_row{scratch, pitch_of(inputs), 1};
  copy_padded(parts, rows, inputs, in.transposed(), by_row);
  multiply(parts, outputs, inputs, rows, grad, by_row, [=](Size i, Size j, Wide sum) {
    if (j + kWide <= inputs) at(for_weight + i * inputs + j) = sum;
    else for (Size n = j; n < inputs; ++n) for_weight[i * inputs + n] = sum[n - j];
  });
  for (Size i = 0; i < outputs; ++i) {
    Vec total{};
    for (Size j = 0; j < rows; j += kLanes) total += *reinterpret_cast<Vec*>(&grad(i, j));
    for_bias[i] = sum(total)[0];
  }
}

// `for_x` and `for_parameters` may be null. `grads` is as large as `kept`, and `scratch` is
// [rows, pitch_of(the widest input)].
void backward(Size parts, Size rows, Size layers, Size kind, const Size* widths, float** parameters,
              float** for_parameters, float* kept, float* for_out, float* grads, float* scratch,
              float* for_x) {
  const Size pitch = pitch_of(rows);
  Size offset = 0;
  for (Size l = 0; l < layers; ++l) offset += widths[l] * pitch;
  Matrix grad{grads + offset, pitch, 1};
  copy_padded(parts, widths[layers], rows, {for_out, 1, widths[layers]}, grad);
  for (Size l = layers - 1; l >= 0; --l) {
    offset -= widths[l] * pitch;
    const Matrix in{kept + offset, pitch, 1}, before{grads + offset, pitch, 1};
    if (for_parameters)
      parameter_gradients(parts, rows, widths[l], widths[l + 1], in, grad, scratch,
                          for_parameters[2 * l], for_parameters[2 * l + 1]);
    if (!l && !for_x) return;
    const Size own = l ? kind : kNone;
    multiply(parts, widths[l], rows, widths[l + 1], {parameters[2 * l], 1, widths[l]}, grad,
             [=](Size i, Size j, Wide g) { at(&before(i, j)) = through(own, at(&in(i, j)), g); });
    grad = before;
  }
  copy(parts, widths[0], rows, grad, {for_x, 1, widths[0]});
}

}  // namespace

extern "C" {
auto dense = forward;
auto dense_backward = backward;
}
