// A whole stack of dense layers, and its gradients, each in one call.
//
// Inside, values lie as [features, rows]. Vectors then run along the batch, so that no weight is
// ever rearranged and a layer with one output is as efficient as any other.

#include <cstdlib>

#include "vectors.h"

namespace {

#ifdef __AVX512F__
constexpr int kWide = 16, kVectors = 4;
#else
constexpr int kWide = 8, kVectors = 2;
#endif
typedef float Wide __attribute__((vector_size(4 * kWide), aligned(4)));
constexpr int kTileHeight = 6;  // A tile's sums, `kVectors` in each line, fill most registers.
constexpr Size kNarrow = 6;  // Up to this width, a layer's gradient is not worth a transposition.

// Room for whole tiles, and a little more, or lines would compete for the same places in a cache.
inline Size pitch_of(Size length) { return (length + 31) / 32 * 32 + 16; }  // As in dense.py.
inline Wide& at(float* place) { return *reinterpret_cast<Wide*>(place); }

// Until this thread's next call. Memory that every call uses again stays in the cache.
float* scratch(Size floats) {
  thread_local struct Room {
    float* data = nullptr;
    Size size = 0;
    ~Room() { std::free(data); }
  } room;
  if (floats > room.size) {
    std::free(room.data);
    room.data = static_cast<float*>(std::aligned_alloc(64, 4 * floats)), room.size = floats;
  }
  return room.data;
}

struct Matrix {
  float* data;
  Size down, right;
  float& operator()(Size i, Size j) const { return data[i * down + j * right]; }
  Matrix transposed() const { return {data, right, down}; }
};

template <int height, int vectors, class Store>
inline void tile(Matrix a, Matrix b, Size depth, Size i, Size j, Store store) {
  Wide sums[height][vectors] = {};
  for (Size k = 0; k < depth; ++k) {
    __builtin_prefetch(&a(i, k + 12));
    for (int r = 0; r < height; ++r)
      for (int v = 0; v < vectors; ++v) sums[r][v] += a(i + r, k) * at(&b(k, j) + v * kWide);
  }
#pragma GCC unroll 8
  for (int r = 0; r < height; ++r)
#pragma GCC unroll 4
    for (int v = 0; v < vectors; ++v) store(i + r, j + v * kWide, sums[r][v]);
}

template <int vectors, class Store>
void strip(Size height, Size depth, Matrix a, Matrix b, Size j, Store store) {
  Size i = 0;
  for (; i + kTileHeight <= height; i += kTileHeight)
    tile<kTileHeight, vectors>(a, b, depth, i, j, store);
  for (; i + 2 <= height; i += 2) tile<2, vectors>(a, b, depth, i, j, store);
  if (i < height) tile<1, vectors>(a, b, depth, i, j, store);
}

// Gives each vector of a·b, which is [height, width], to `store`. `b` is contiguous to the right.
template <class Store>
void multiply(Size parts, Size height, Size width, Size depth, Matrix a, Matrix b, Store store) {
#pragma omp parallel for if (parts > 1) num_threads(parts)
  for (Size j = 0; j < width; j += kVectors * kWide)
    if (width - j > 2 * kWide) strip<kVectors>(height, depth, a, b, j, store);
    else strip<2>(height, depth, a, b, j, store);
}

// Of the vectors that `term` gives along a line.
template <class Term>
inline float total(Size length, Term term) {
  union { Wide wide; Vec parts[kWide / kLanes]; } sums{};
  for (Size j = 0; j < length; j += kWide) sums.wide += term(j);
  Vec all{};
  for (Vec part : sums.parts) all += part;
  return sum(all)[0];
}

// Transposes 8 × 8 numbers, by three perfect shuffles.
inline void transpose_block(const float* from, Size from_pitch, float* to, Size to_pitch) {
  Vec v[kLanes], mixed[kLanes];
  for (int n = 0; n < kLanes; ++n) v[n] = *reinterpret_cast<const Vec*>(from + n * from_pitch);
  for (int round = 0; round < 3; ++round) {
    for (int n = 0; n < 4; ++n) {
      const Vec a = v[n], b = v[n + 4];
      mixed[2 * n] = Vec{a[0], b[0], a[1], b[1], a[2], b[2], a[3], b[3]};
      mixed[2 * n + 1] = Vec{a[4], b[4], a[5], b[5], a[6], b[6], a[7], b[7]};
    }
    for (int n = 0; n < kLanes; ++n) v[n] = mixed[n];
  }
  for (int n = 0; n < kLanes; ++n) *reinterpret_cast<Vec*>(to + n * to_pitch) = v[n];
}

// One of the two is contiguous to the right, and the other downwards.
void copy(Size parts, Size height, Size width, Matrix from, Matrix to) {
  const Size from_pitch = from.down * from.right, to_pitch = to.down * to.right;
#pragma omp parallel for if (parts > 1 && height * width > 4096) num_threads(parts)
  for (Size top = 0; top < height; top += kLanes) {
    Size j = 0;
    for (; top + kLanes <= height && j + kLanes <= width; j += kLanes)
      transpose_block(&from(top, j), from_pitch, &to(top, j), to_pitch);
    for (; j < width; ++j)
      for (Size i = top; i < height && i < top + kLanes; ++i) to(i, j) = from(i, j);
  }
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
// Leaves the input and every layer's result in `kept`, [Σ widths, pitch_of(rows)], unless it is null.
void forward(Size parts, Size rows, Size layers, Size kind, const Size* widths, float** parameters,
             float* x, float* kept, float* out) {
  Size size = 0;
  for (Size l = 0; l <= layers; ++l) size += widths[l] * pitch_of(rows);
  Matrix in{kept ? kept : scratch(size), pitch_of(rows), 1};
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
                         float* room, float* for_weight, float* for_bias) {
  for (Size i = 0; i < outputs; ++i)
    for_bias[i] = total(rows, [=](Size j) { return at(&grad(i, j)); });
  if (inputs <= kNarrow || outputs <= kNarrow) {
    for (Size i = 0; i < outputs; ++i)
      for (Size n = 0; n < inputs; ++n)
        *for_weight++ = total(rows, [=](Size j) { return at(&grad(i, j)) * at(&in(n, j)); });
    return;
  }
  const Matrix by_row{room, pitch_of(inputs), 1};
  copy_padded(parts, rows, inputs, in.transposed(), by_row);
  multiply(parts, outputs, inputs, rows, grad, by_row, [=](Size i, Size j, Wide sum) {
    if (j + kWide <= inputs) at(for_weight + i * inputs + j) = sum;
    else for (Size n = j; n < inputs; ++n) for_weight[i * inputs + n] = sum[n - j];
  });
}

// `for_x` and `for_parameters` may be null.
void backward(Size parts, Size rows, Size layers, Size kind, const Size* widths, float** parameters,
              float** for_parameters, float* kept, float* for_out, float* for_x) {
  const Size pitch = pitch_of(rows);
  Size offset = 0, widest = widths[layers];
  for (Size l = 0; l < layers; ++l)
    offset += widths[l] * pitch, widest = widths[l] > widest ? widths[l] : widest;
  // A layer reads one half, and writes the other.
  const Size half = pitch * pitch_of(widest);
  float* const halves = scratch(2 * half);
  Matrix grad{halves + layers % 2 * half, pitch, 1};
  copy_padded(parts, widths[layers], rows, {for_out, 1, widths[layers]}, grad);
  for (Size l = layers - 1; l >= 0; --l) {
    offset -= widths[l] * pitch;
    const Matrix in{kept + offset, pitch, 1}, before{halves + l % 2 * half, pitch, 1};
    if (for_parameters)
      parameter_gradients(parts, rows, widths[l], widths[l + 1], in, grad, before.data,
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
