// What NVRTC gives a kernel, for g++.
extern struct Index { unsigned x; } threadIdx, blockIdx;
void __syncthreads();
#define __device__
#define __global__
#define __forceinline__ inline
#define __launch_bounds__(n)
#define __align__(n)
#define __shared__ static
#define __int_as_float(x) __builtin_bit_cast(float, x)
#define __float_as_int(x) __builtin_bit_cast(int, x)
#define __longlong_as_double(x) __builtin_bit_cast(double, x)
#define __double_as_longlong(x) __builtin_bit_cast(long long, x)

// Every float32 NaN that a card computes is the same one. A float64 keeps its payload.
inline float computed(float x) { return x == x ? x : __int_as_float(0x7fffffff); }
inline double computed(double x) { return x; }

#define ROUNDED(T, P)                                       \
    inline T P##add_rn(T a, T b) { return computed(a + b); } \
    inline T P##sub_rn(T a, T b) { return computed(a - b); } \
    inline T P##mul_rn(T a, T b) { return computed(a * b); } \
    inline T P##div_rn(T a, T b) { return computed(a / b); }
ROUNDED(float, __f) ROUNDED(double, __d)
#define __fmaf_rn(...) computed(__builtin_fmaf(__VA_ARGS__))
#define __fsqrt_rn(x) computed(__builtin_sqrtf(x))
#define fabsf(x) computed(__builtin_fabsf(x))
#define rintf(x) computed(__builtin_rintf(x))
#define floorf(x) computed(__builtin_floorf(x))
#define truncf(x) computed(__builtin_truncf(x))
#define __fma_rn __builtin_fma
#define __dsqrt_rn __builtin_sqrt
#define fabs __builtin_fabs
#define rint __builtin_rint
#define floor __builtin_floor
#define trunc __builtin_trunc

// PTX's cvt saturates. A NaN gives 0 from float32 to int32, and otherwise the least integer.
template <class S> struct Cast {
    S value;
    template <class T> operator T() const {
        if constexpr (S(0.5) != 0 && sizeof(S) > 1) {
            if constexpr (T(0.5) != 0) return computed(T(value));
            else {
                T least = T(1ULL << (8 * sizeof(T) - 1));
                if (value != value) return sizeof(S) == 4 && sizeof(T) == 4 ? 0 : least;
                if (value >= -double(least)) return ~least;
                if (value <= double(least)) return least;
            }
        }
        return T(value);
    }
};
