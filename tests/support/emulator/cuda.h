// The part of CUDA C++ that CuPy's generated kernels use. builds.py precompiles this and includes it in each of them.
#include <assert.h>
#include <math.h>
#include <stddef.h>
#include <string.h>
#include <type_traits>
#include <utility>

#define __device__
#define __host__
#define __global__ static  // Only the entry point that builds.py adds is exported.
#define __constant__
#define __shared__ static  // One block runs at a time.
#define __forceinline__ inline
#define __launch_bounds__(...)
#define __CUDACC_VER_MAJOR__ 13

// grid.cpp defines these.
struct Coordinates { unsigned x, y, z; };
extern "C" {
extern Coordinates threadIdx, blockIdx, blockDim, gridDim;
extern char dynamic_shared_memory[];
extern unsigned long long shuffled_values[];
void __syncthreads();
void __syncwarp(unsigned mask = 0);
}

template <class T> T __shfl_sync(unsigned, T value, int lane, int = 32) {
  memcpy(&shuffled_values[threadIdx.x], &value, sizeof value);
  __syncwarp();
  memcpy(&value, &shuffled_values[threadIdx.x / 32 * 32 + (lane & 31)], sizeof value);
  __syncwarp();
  return value;
}
template <class T> T __shfl_xor_sync(unsigned mask, T value, int bits, int = 32) {
  return __shfl_sync(mask, value, threadIdx.x ^ bits);
}
template <class T> T __shfl_up_sync(unsigned mask, T value, int distance, int = 32) {
  int lane = threadIdx.x % 32;
  return __shfl_sync(mask, value, lane < distance ? lane : lane - distance);
}

template <class T, class Addend> T atomicAdd(T* total, Addend addend) { return std::exchange(*total, *total + addend); }
template <class T, class U> T atomicMin(T* least, U value) { return std::exchange(*least, value < *least ? value : *least); }
template <class T, class U> T atomicMax(T* most, U value) { return std::exchange(*most, value > *most ? value : *most); }

inline int __popc(unsigned bits) { return __builtin_popcount(bits); }
inline int __popcll(unsigned long long bits) { return __builtin_popcountll(bits); }
inline int __clz(int bits) { return bits ? __builtin_clz(bits) : 32; }
inline float __int_as_float(int bits) { return __builtin_bit_cast(float, bits); }
inline double __longlong_as_double(long long bits) { return __builtin_bit_cast(double, bits); }

template <class T> using IfNumber = std::enable_if_t<std::is_arithmetic_v<T>, T>;

// As on a GPU, a NaN loses to any number.
template <class A, class B> std::common_type_t<IfNumber<A>, IfNumber<B>> min(A a, B b) { return b < a || a != a ? b : a; }
template <class A, class B> std::common_type_t<IfNumber<A>, IfNumber<B>> max(A a, B b) { return b > a || a != a ? b : a; }

struct __half_raw { unsigned short x; };
struct half {
  _Float16 value;
  half() = default;
  half(__half_raw raw) : value(__builtin_bit_cast(_Float16, raw)) {}
  template <class T, class = IfNumber<T>> half(T number) : value(number) {}
  operator float() const { return value; }
  operator __half_raw() const { return __builtin_bit_cast(__half_raw, value); }
};
inline unsigned short __half_as_ushort(half number) { return __half_raw(number).x; }
inline half __ushort_as_half(unsigned short bits) { return __half_raw{bits}; }

// Some kernels declare overloads for complex numbers, which gpuclust never passes.
template <class T> struct complex {
  T real() const;
  T imag() const;
};
namespace thrust { using ::complex; }

#include <cupy/carray.cuh>
#include <cupy/math_constants.h>

// A launch passes the address of each argument.
template <class... Parameters, size_t... I>
inline void call_kernel(void (*kernel)(Parameters...), void** arguments, std::index_sequence<I...>) {
  kernel(*static_cast<Parameters*>(arguments[I])...);
}
template <class... Parameters> inline void call_kernel(void (*kernel)(Parameters...), void** arguments) {
  call_kernel(kernel, arguments, std::index_sequence_for<Parameters...>{});
}
