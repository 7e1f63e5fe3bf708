// What generated kernels are written in. GCC and Clang map `Vec` to the CPU's vector unit.
// Every value in a kernel is a float, and a boolean is 0 or 1. NaN passes through as in torch.

#pragma once

using Size = long long;
#ifdef __AVX512F__
constexpr int kLanes = 16;
#define EACH_LANE(f) \
  f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7), f(8), f(9), f(10), f(11), f(12), f(13), f(14), f(15)
#else
constexpr int kLanes = 8;
#define EACH_LANE(f) f(0), f(1), f(2), f(3), f(4), f(5), f(6), f(7)
#endif
typedef float Vec __attribute__((vector_size(4 * kLanes), aligned(4), may_alias));
typedef int Ints __attribute__((vector_size(4 * kLanes)));
#define INLINE static inline __attribute__((always_inline))
#define UNROLLED
#define SHARED static __attribute__((noinline, unused))

constexpr float inf = __builtin_inff(), nan = __builtin_nanf("");
constexpr Ints kLane = {EACH_LANE()};

INLINE Vec splat(float x) { return x - Vec{}; }
INLINE Vec truth(Ints mask) { return mask ? splat(1) : Vec{}; }
INLINE Vec first(int count, Vec x, Vec rest) { return count == kLanes ? x : kLane < count ? x : rest; }

// Memory. Each of these moves `count` values that lie `step` apart.

struct BFloat16 {
  unsigned short bits;
  operator float() const { return __builtin_bit_cast(float, unsigned(bits) << 16); }
  void operator=(float rounded) { bits = __builtin_bit_cast(unsigned, rounded) >> 16; }
};
typedef unsigned char Bytes __attribute__((vector_size(kLanes), aligned(1), may_alias));
typedef short Shorts __attribute__((vector_size(2 * kLanes), aligned(2), may_alias));

template <class T>
SHARED Vec gather(const T* from, Size step, int count) {
  Vec x{};
  if (count < kLanes) {
    for (int i = 0; i < count; ++i) x[i] = from[i * step];
    return x;
  }
#define AT(i) float(from[i * step])
  return Vec{EACH_LANE(AT)};
}

template <class T>
SHARED void scatter(T* to, Size step, int count, Vec x) {
  for (int i = 0; i < count; ++i) to[i * step] = x[i];
}

template <class T>
INLINE Vec load(const T* from, Size step, int count) { return gather(from, step, count); }
template <class T>
INLINE void store(T* to, Size step, int count, Vec x) {
  if (count == 1) return void(*to = x[0]);
  scatter(to, step, count, x);
}

INLINE Vec load(const float* from, Size step, int count) {
  if (step == 1 && count == kLanes) return *(const Vec*)from;
#if defined(__AVX512F__)
  if (step == 1) return __builtin_ia32_loadups512_mask(from, Vec{}, (1 << count) - 1);
#elif defined(__AVX2__)
  if (step == 1) return __builtin_ia32_maskloadps256((const Vec*)from, kLane < count);
#endif
  return gather(from, step, count);
}

INLINE void store(float* to, Size step, int count, Vec x) {
  if (step == 1 && count == kLanes) return void(*(Vec*)to = x);
  if (count == 1) return void(*to = x[0]);
#if defined(__AVX512F__)
  if (step == 1) return __builtin_ia32_storeups512_mask(to, x, (1 << count) - 1);
#elif defined(__AVX2__)
  if (step == 1) return __builtin_ia32_maskstoreps256((Vec*)to, kLane < count, x);
#endif
  scatter(to, step, count, x);
}

INLINE Vec load(const unsigned char* from, Size step, int count) {
  if (step != 1 || count != kLanes) return gather(from, step, count);
  const Shorts wider = __builtin_convertvector(*(const Bytes*)from, Shorts);
  return __builtin_convertvector(__builtin_convertvector(wider, Ints), Vec);
}

INLINE Vec load(const BFloat16* from, Size step, int count) {
  if (step != 1 || count != kLanes) return gather(from, step, count);
  return Vec(__builtin_convertvector(*(const Shorts*)from, Ints) << 16);
}

INLINE void store(BFloat16* to, Size step, int count, Vec x) {
  if (step != 1 || count != kLanes) return scatter(to, step, count, x);
  *(Shorts*)to = __builtin_convertvector(Ints(x) >> 16, Shorts);
}

INLINE Vec to_bfloat16(Vec x) {  // To the nearest, and to the even one of two.
  return x == x ? Vec((Ints(x) + 0x7fff + (Ints(x) >> 16 & 1)) & ~0xffff) : splat(nan);
}

// Joining values, and all the lanes of a vector.

INLINE Vec plus(Vec a, Vec b) { return a + b; }
INLINE Vec at_least(Vec x, Vec low) { return low > x ? low : x; }
INLINE Vec at_most(Vec x, Vec high) { return high < x ? high : x; }
INLINE Vec maximum(Vec a, Vec b) { return b == b ? at_least(a, b) : b; }
INLINE Vec minimum(Vec a, Vec b) { return b == b ? at_most(a, b) : b; }

template <int distance>
INLINE Vec swapped(Vec x) {
#define PARTNER(i) x[(i ^ distance) % kLanes]
  return Vec{EACH_LANE(PARTNER)};
}

// In each lane, the result for its group of `group` lanes.
template <Vec (*join)(Vec, Vec), int group = kLanes>
INLINE Vec fold(Vec x) {
  if (group > 8) x = join(x, swapped<8>(x));
  x = join(x, swapped<4>(x));
  x = join(x, swapped<2>(x));
  return join(x, swapped<1>(x));
}

// Functions, each within a few units in the last place.

INLINE Vec square(Vec x) { return x * x; }
INLINE Vec abs(Vec x) { return Vec(Ints(x) & 0x7fffffff); }

INLINE Vec sqrt(Vec x) {
#if defined(__AVX512F__) && !defined(__clang__)
  return __builtin_ia32_sqrtps512_mask(x, x, -1, 4);
#elif defined(__AVX2__) && !defined(__clang__)
  return __builtin_ia32_sqrtps256(x);
#else
#define ROOT(i) __builtin_sqrtf(x[i])
  return Vec{EACH_LANE(ROOT)};
#endif
}

struct Power {
  Vec scale, excess;  // e^x = scale · (1 + excess)
};

// For x in [-88, 88]. With x = k·ln 2 + r, the scale is 2^k, and the excess is a series in r.
INLINE Power power_of_e(Vec x) {
  constexpr float kRound = 0x1.8p23f + 127;  // Leaves k + 127, its exponent, in the lowest bits.
  const Vec biased = x * 1.442695041f + kRound, k = biased - kRound;
  const Vec r = x - k * 0.693359375f + k * 2.12194440e-4f, r2 = r * r;
  const Vec high = 1 / 24.f + r * (1 / 120.f) + r2 * (1 / 720.f);
  return {Vec(Ints(biased) << 23), r + r2 * (0.5f + r * (1 / 6.f) + r2 * high)};
}

// For x up to 88. It is 0 where the result would be denormal.
INLINE Vec bounded_exp(Vec x) {
  const Power e = power_of_e(at_least(x, splat(-88)));
  return e.scale * e.excess + e.scale;
}

INLINE Vec exp(Vec x) { return x > 88.37f ? splat(inf) : bounded_exp(x); }

INLINE Vec expm1(Vec x) {
  const Power e = power_of_e(at_least(x, splat(-88)));
  return x > 88.37f ? splat(inf) : e.scale * e.excess + (e.scale - 1);
}

// With x = 2^k · m and m near 1, ln m = 2·artanh(s) for s = (m - 1) / (m + 1).
INLINE Vec log(Vec x) {
  const Ints k = (Ints(x) - 0x3f3504f3) >> 23;
  const Vec m = Vec(Ints(x) - (k << 23)), s = (m - 1) / (m + 1), s2 = s * s;
  const Vec series = 2 + s2 * (2 / 3.f + s2 * (2 / 5.f + s2 * (2 / 7.f + s2 * (2 / 9.f))));
  const Vec found = __builtin_convertvector(k, Vec) * 0.693147181f + s * series;
  return x > 0 ? (x < inf ? found : x) : (x == 0 ? splat(-inf) : splat(nan));
}

INLINE Vec log1p(Vec x) {  // The last term makes up for the rounding of u.
  const Vec u = 1 + x;
  return log(u) + (abs(x) < 1 ? (x - (u - 1)) / u : Vec{});
}

INLINE Vec sigmoid(Vec x) { return 1 / (1 + bounded_exp(at_most(-x, splat(88)))); }
INLINE Vec softplus(Vec x) { return at_least(x, Vec{}) + log1p(bounded_exp(-abs(x))); }

INLINE Vec tanh(Vec x) {
  const Power e = power_of_e(at_most(at_least(x + x, splat(-40)), splat(40)));
  const Vec t = e.scale * e.excess + (e.scale - 1);
  return t / (t + 2);
}

// With e = exp(x) and n = e·(e + 2), tanh(softplus(x)) = n / (n + 2).
INLINE Vec mish(Vec x) {
  const Vec e = bounded_exp(at_most(x, splat(20))), n = e * (e + 2);
  return x * (n / (n + 2));
}

INLINE Vec mish_slope(Vec x) {
  const Vec e = bounded_exp(x = at_most(x, splat(20))), n = e * (e + 2), w = 1 / (n + 2);
  return w * (n + 4 * x * (e * (e + 1) * w));
}

INLINE Vec softmax_of_8(Vec x) {
  const Vec e = bounded_exp(x - fold<at_least, 8>(x));
  return e / fold<plus, 8>(e);
}

SHARED Vec erf(Vec x) {
  for (int i = 0; i < kLanes; ++i) x[i] = __builtin_erff(x[i]);
  return x;
}
