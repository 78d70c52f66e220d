// The functions of the generated loops. Each takes a float or a vector of them.

#pragma once

#define SCALARS typedef float T; const T zero = 0.f, one = 1.f
#define VECTORS typedef Vector T; const T zero = {}, one = zero + 1.f

namespace vectors {

using products::LANES;
typedef float Vector __attribute__((vector_size(4 * LANES)));
typedef float Four __attribute__((vector_size(16)));
typedef unsigned Words __attribute__((vector_size(16)));
typedef int Integers __attribute__((vector_size(4 * LANES)));

INLINE products::Vector& from(float& first) { return reinterpret_cast<products::Vector&>(first); }
INLINE long among(float place, long choices) { return place >= 0 ? (place < choices ? long(place) : choices - 1) : 0; }

template <class T> INLINE T sum(T a, T b) { return a + b; }
template <class T> INLINE T maximum(T a, T b) { return (a > b) | (a != a) ? a : b; }  // a NaN, if either is one
template <class T> INLINE T minimum(T a, T b) { return (a < b) | (a != a) ? a : b; }

template <Four (*combine)(Four, Four)>
INLINE float across(Vector values) {
  union { Vector whole; Four parts[LANES / 4]; } split = {values};
  Four four = split.parts[0];
#pragma GCC unroll 4
  for (long part = 1; part < LANES / 4; part++) four = combine(four, split.parts[part]);
  four = combine(four, Four{four[2], four[3], four[2], four[3]});
  return combine(four, Four{four[1], four[1], four[1], four[1]})[0];
}

#define BY_LANE(name)                                        \
  INLINE float name(float x) { return __builtin_##name##f(x); } \
  INLINE Vector name(Vector x) {                             \
    Vector result;                                           \
    _Pragma("GCC unroll 16") for (long lane = 0; lane < LANES; lane++) result[lane] = name(x[lane]); \
    return result;                                           \
  }
BY_LANE(sqrt)
BY_LANE(log)
BY_LANE(floor)
BY_LANE(trunc)

// From 2^23 + 2^22 + n, whose lowest bits are the whole number n.
INLINE float two_to_the(float shifted) { return Four((Words(Four{shifted}) + 127) << 23)[0]; }
INLINE Vector two_to_the(Vector shifted) { return Vector((Integers(shifted) + 127) << 23); }

// e^x = 2^n e^r, with a Taylor series for the small r. It is right to a few parts in ten million.
template <class T>
INLINE T exp(T x) {
  const T zero = {};
  x = minimum(zero + 88.f, maximum(zero - 87.f, x));
  const T shifted = x * 1.44269504f + 12582912.f, n = shifted - 12582912.f;
  const T r = x - n * 0.693359375f + n * 2.12194440e-4f, square = r * r;
  const T high = (1.f / 24 + r * (1.f / 120)) + square * (1.f / 720);
  return (1.f + r + square * ((0.5f + r * (1.f / 6)) + square * high)) * two_to_the(shifted);
}

template <class T> INLINE T sigmoid(T x) { return 1.f / (1.f + exp(-x)); }

template <class T>
INLINE T tanh(T x) {
  const T square = x * x, small = x + x * square * (-1.f / 3 + square * (2.f / 15 - square * (17.f / 315)));
  return square < 0.02f ? small : 1.f - 2.f / (1.f + exp(x + x));
}

}  // namespace vectors
