// What generated kernels are written in on a GPU: the terms of the tape's `vectors.h`, where a
// vector's lanes are threads, and so a `Vec` is one float.

namespace planfleet {

using Size = long long;
using Vec = float;
#define INLINE __device__ __forceinline__
#define UNROLLED _Pragma("unroll 8")
#define inf __int_as_float(0x7f800000)
#define nan __int_as_float(0x7fc00000)

INLINE Vec splat(float x) { return x; }
INLINE Vec truth(bool holds) { return holds; }

struct BFloat16 {
  unsigned short bits;
  INLINE operator float() const { return __int_as_float(unsigned(bits) << 16); }
  INLINE void operator=(float rounded) { bits = __float_as_int(rounded) >> 16; }
};

INLINE Vec to_bfloat16(Vec x) {  // To the nearest, and to the even one of two.
  const unsigned bits = __float_as_int(x);
  return x == x ? __int_as_float((bits + 0x7fff + (bits >> 16 & 1)) & 0xffff0000) : nan;
}

// NaN passes through these as in torch.
INLINE Vec plus(Vec a, Vec b) { return a + b; }
INLINE Vec at_least(Vec x, Vec low) { return low > x ? low : x; }
INLINE Vec at_most(Vec x, Vec high) { return high < x ? high : x; }
INLINE Vec maximum(Vec a, Vec b) { return b == b ? at_least(a, b) : b; }
INLINE Vec minimum(Vec a, Vec b) { return b == b ? at_most(a, b) : b; }

INLINE Vec square(Vec x) { return x * x; }
INLINE Vec abs(Vec x) { return fabsf(x); }
INLINE Vec sqrt(Vec x) { return sqrtf(x); }
INLINE Vec exp(Vec x) { return expf(x); }
INLINE Vec bounded_exp(Vec x) { return __expf(x); }
INLINE Vec expm1(Vec x) { return expm1f(x); }
INLINE Vec log(Vec x) { return logf(x); }
INLINE Vec log1p(Vec x) { return log1pf(x); }
INLINE Vec erf(Vec x) { return erff(x); }
INLINE Vec tanh(Vec x) { return tanhf(x); }
INLINE Vec sigmoid(Vec x) { return 1 / (1 + exp(-x)); }
INLINE Vec softplus(Vec x) { return at_least(x, 0) + log1p(exp(-abs(x))); }

// With e = exp(x) and n = e·(e + 2), tanh(softplus(x)) = n / (n + 2).
INLINE Vec mish(Vec x) {
  const Vec e = bounded_exp(at_most(x, 20)), n = e * (e + 2);
  return x * __fdividef(n, n + 2);
}

INLINE Vec mish_slope(Vec x) {
  const Vec e = bounded_exp(x = at_most(x, 20)), n = e * (e + 2), w = __fdividef(1, n + 2);
  return w * (n + 4 * x * (e * (e + 1) * w));
}

// One thread's part in a block of `kRows` rows. Neighbouring threads are the lanes of one row, or
// with `kAcross` the same lane of several rows, whichever lie together in memory.
template <int lanes, int kRows, bool kAcross>
struct Row {
  static constexpr int kLanes = lanes, kLaneStep = kAcross ? kRows : 1;
  int lane;
  bool exists;  // Threads past the last row repeat it and store nothing, since all must fold.
  Size r;

  INLINE void enter(Size rows) {
    lane = threadIdx.x / kLaneStep % kLanes;
    r = Size(blockIdx.x) * kRows + (kAcross ? threadIdx.x % kRows : threadIdx.x / kLanes);
    exists = r < rows;
    r = exists ? r : rows - 1;
  }

  INLINE bool is_among(int count) const { return count == kLanes || lane < count; }
  INLINE Vec first(int count, Vec x, Vec rest) const { return is_among(count) ? x : rest; }

  template <class T>
  INLINE Vec load(const T* from, Size step, int count) const {
    return is_among(count) ? float(from[lane * step]) : 0.f;
  }

  template <class T>
  INLINE void store(T* to, Size step, int count, Vec x) const {
    if (exists && is_among(count)) to[lane * step] = x;
  }

  // In each lane, the result for its group of `group` lanes.
  template <Vec (*join)(Vec, Vec), int group = kLanes>
  INLINE Vec fold(Vec x) const {
    constexpr int kSpan = group * kLaneStep, kFar = kLaneStep > 32 ? kLaneStep : 32;
    UNROLLED for (int distance = kLaneStep; distance < kSpan && distance < 32; distance *= 2) {
      x = join(x, __shfl_xor_sync(0xffffffff, x, distance));
    }
    if constexpr (kSpan > kFar) {
      __shared__ float of_warps[kLanes * kRows];
      of_warps[threadIdx.x] = x;
      __syncthreads();
      const float* const own = of_warps + threadIdx.x / kSpan * kSpan + threadIdx.x % kFar;
      x = own[0];
      UNROLLED for (int other = kFar; other < kSpan; other += kFar) x = join(x, own[other]);
      __syncthreads();
    }
    return x;
  }

  INLINE Vec softmax_of_8(Vec x) const {
    const Vec e = bounded_exp(x - fold<at_least, 8>(x));
    return e / fold<plus, 8>(e);
  }
};

}  // namespace planfleet
