// Edition 2's kernels. source.py puts definitions before this text, which choose one of them.
// Every operation on floats names its rounding, so that no compiler can fuse or approximate it.

typedef long long Long;
typedef unsigned long long Unsigned;

#define INLINE __device__ __forceinline__
#define KERNEL extern "C" __global__ void __launch_bounds__(THREADS) kernel(const Arguments given)

#define FLOATS(T, ADD, SUB, MUL, DIV, FMA, SQRT, ABS, ROUND, FLOOR, TRUNC) \
    INLINE T add_(T a, T b) { return ADD(a, b); }                          \
    INLINE T sub_(T a, T b) { return SUB(a, b); }                          \
    INLINE T mul_(T a, T b) { return MUL(a, b); }                          \
    INLINE T div_(T a, T b) { return DIV(a, b); }                          \
    INLINE T fma_(T a, T b, T c) { return FMA(a, b, c); }                  \
    INLINE T sqrt_(T a) { return SQRT(a); }                                \
    INLINE T abs_(T a) { return ABS(a); }                                  \
    INLINE T round_(T a) { return ROUND(a); }                              \
    INLINE T floor_(T a) { return FLOOR(a); }                              \
    INLINE T trunc_(T a) { return TRUNC(a); }
FLOATS(float, __fadd_rn, __fsub_rn, __fmul_rn, __fdiv_rn, __fmaf_rn, __fsqrt_rn, fabsf, rintf, floorf, truncf)
FLOATS(double, __dadd_rn, __dsub_rn, __dmul_rn, __ddiv_rn, __fma_rn, __dsqrt_rn, fabs, rint, floor, trunc)

// Unsigned, since C lets only those wrap around.
#define INTEGERS(T, U)                                  \
    INLINE T add_(T a, T b) { return (U)a + (U)b; }     \
    INLINE T sub_(T a, T b) { return (U)a - (U)b; }     \
    INLINE T mul_(T a, T b) { return (U)a * (U)b; }     \
    INLINE T shl_(T a, T b) { return (U)a << b; }
INTEGERS(int, unsigned)
INTEGERS(Long, Unsigned)

INLINE float view_(int a) { return __int_as_float(a); }
INLINE int view_(float a) { return __float_as_int(a); }
INLINE double view_(Long a) { return __longlong_as_double(a); }
INLINE Long view_(double a) { return __double_as_longlong(a); }

INLINE Long least(Long a, Long b) { return a < b ? a : b; }
INLINE Long pieces(Long whole, Long each) { return (whole + each - 1) / each; }

// Takes the last digit, in base `size`, off `index`.
INLINE Long digit(Long& index, Long size) {
    if (size == 1) return 0;
    Long rest = (Unsigned)index / (Unsigned)size, found = index - rest * size;
    index = rest;
    return found;
}

#ifdef DEPTH  // a graph within loops, innermost first. VALUES computes it at the offsets `at`

struct Loop { Long size, step[OPERANDS]; };
struct Arguments {
    Loop loop[DEPTH];
    Long address[OPERANDS];
#if CONSTANTS
    Long constant[CONSTANTS];
#endif
};

INLINE void advance(Long* at, const Loop& loop, Long turns) {
#pragma unroll
    for (int n = 0; n < OPERANDS; n++) at[n] += turns * loop.step[n];
}

#ifdef MAP

KERNEL {
    Long index = (Long)blockIdx.x * THREADS + threadIdx.x, at[OPERANDS] = {};
#pragma unroll
    for (int n = 0; n < DEPTH; n++) advance(at, given.loop[n], digit(index, given.loop[n].size));
    if (index) return;
    VALUES
#define EACH(n, T, value, target) target = value;
    OUTPUTS
}

#else  // the totals of the blocks of loop 0

KERNEL {
    const int SUMS = THREADS / LANES;
    const Loop& terms = given.loop[0];
    Long at[OPERANDS] = {}, blocks = pieces(terms.size, BLOCK);
    // Neighbouring threads read neighbouring values.
#ifdef SUM_INNER
    int lane = threadIdx.x % LANES, sum = threadIdx.x / LANES;
    Long index = (Long)blockIdx.x * SUMS + sum, block = digit(index, blocks);
#else
    int lane = threadIdx.x / SUMS, sum = threadIdx.x % SUMS;
    Long index = (Long)blockIdx.x * SUMS + sum;
#endif
#pragma unroll
    for (int n = 1; n < DEPTH; n++) advance(at, given.loop[n], digit(index, given.loop[n].size));
#ifndef SUM_INNER
    Long block = digit(index, blocks);
#endif
    Long term = block * BLOCK + lane, end = index ? 0 : least(terms.size, (block + 1) * BLOCK);

#define EACH(n, T, value, target) __shared__ T lanes##n[LANES][SUMS + 1]; T own##n = 0;
    OUTPUTS
#undef EACH
    for (advance(at, terms, term); term < end; term += LANES, advance(at, terms, LANES)) {
        VALUES
#define EACH(n, T, value, target) own##n = add_(own##n, value);
        OUTPUTS
#undef EACH
    }
    for (int half = LANES / 2; half; half /= 2) {
#define EACH(n, T, value, target) if (lane >= half && lane < 2 * half) lanes##n[lane][sum] = own##n;
        OUTPUTS
#undef EACH
        __syncthreads();
#define EACH(n, T, value, target) if (lane < half) own##n = add_(own##n, lanes##n[lane + half][sum]);
        OUTPUTS
#undef EACH
    }
    if (index || lane) return;
    advance(at, terms, block - term);
#define EACH(n, T, value, target) target = own##n;
    OUTPUTS
}

#endif
#endif

#ifdef PRODUCT

enum { A, B, OUT };
struct Axis { Long size, step[3]; };
struct Group { Axis axis[RANK]; };  // innermost first
struct Arguments {
    Long count, height, width, length, part_length, parts, start[3];
    Group batch, rows, columns, terms;
    const REAL *a, *b;
    REAL* out;
};

INLINE Long offset(const Group& group, Long index, int operand) {
    Long found = 0;
#pragma unroll
    for (int n = 0; n < RANK; n++) found += digit(index, group.axis[n].size) * group.axis[n].step[operand];
    return found;
}

#if SIDE == 1  // a thread for each result, where a square of them would be mostly empty

KERNEL {
    Long index = blockIdx.x, part = digit(index, given.parts);
    index = index * THREADS + threadIdx.x;
    Long row = digit(index, given.height), column = digit(index, given.width);
    if (index >= given.count) return;
    const REAL* a = given.a + given.start[A] + offset(given.batch, index, A) + offset(given.rows, row, A);
    const REAL* b = given.b + given.start[B] + offset(given.batch, index, B) + offset(given.columns, column, B);
    const Axis& inner = given.terms.axis[0];
    Long term = part * given.part_length, end = least(given.length, term + given.part_length);
    REAL sum = 0;
    while (term < end) {
        REAL chain = 0;
        for (Long stop = least(end, term + BLOCK); term < stop;) {
            Long at_a = offset(given.terms, term, A), at_b = offset(given.terms, term, B);
            for (Long run = least(stop, term + inner.size - term % inner.size); term < run; term++) {
                chain = fma_(a[at_a], b[at_b], chain);
                at_a += inner.step[A], at_b += inner.step[B];
            }
        }
        sum = add_(sum, chain);
    }
    given.out[given.start[OUT] + part * given.count * given.height * given.width + offset(given.batch, index, OUT) +
              offset(given.rows, row, OUT) + offset(given.columns, column, OUT)] = sum;
}

#else  // a square of SIDE by SIDE results for each block of threads, and OWN by OWN for each thread

const int STEP = 16, OWN = SIDE / 16;  // STEP terms are in shared memory at a time

// Which term and which row or column of a slab is this thread's n-th to fetch.
struct Fetch {
    int term, line;
    INLINE Fetch(int n, bool along_terms) {
        int place = n * THREADS + threadIdx.x;
        term = along_terms ? place % STEP : place / SIDE;
        line = along_terms ? place / STEP : place % SIDE;
    }
};

// Where a thread's n-th row or column lies in the square: in runs of four, for wide loads.
INLINE int spread(int thread, int n) { return n / 4 * 64 + thread * 4 + n % 4; }

KERNEL {
    __shared__ Long lines[2][SIDE], terms[2][BLOCK];
    __shared__ __align__(16) REAL slab[2][STEP][SIDE + 4];
    Long index = blockIdx.x, left = digit(index, pieces(given.width, SIDE)) * SIDE;
    Long top = digit(index, pieces(given.height, SIDE)) * SIDE, part = digit(index, given.parts);
    const REAL* source[2] = {given.a + given.start[A] + offset(given.batch, index, A),
                             given.b + given.start[B] + offset(given.batch, index, B)};
    const Axis& inner = given.terms.axis[0];
    bool along_terms[2] = {inner.step[A] == 1 && inner.size >= 8, inner.step[B] == 1 && inner.size >= 8};
    int thread = threadIdx.x, x = thread % 16, y = thread / 16;
    if (given.rows.axis[0].step[OUT] == 1) x = thread / 16, y = thread % 16;
    if (thread < SIDE) {  // past an edge, the last row or column is read again
        lines[A][thread] = offset(given.rows, least(top + thread, given.height - 1), A);
        lines[B][thread] = offset(given.columns, least(left + thread, given.width - 1), B);
    }
    REAL sums[OWN][OWN] = {};
    Long first = part * given.part_length, end = least(given.length, first + given.part_length);
    for (; first < end; first += BLOCK) {
        int count = least(BLOCK, end - first);
        terms[A][thread] = offset(given.terms, first + thread, A);  // THREADS is BLOCK
        terms[B][thread] = offset(given.terms, first + thread, B);
        __syncthreads();
        REAL chains[OWN][OWN] = {}, next[2][OWN];
        // While one slab is multiplied, the next is on its way. Zeros change no chain's sum.
        for (int done = -STEP; done < count; done += STEP) {
#pragma unroll
            for (int n = 0; n < 2 * OWN; n++) {
                int side = n / OWN;
                Fetch own(n % OWN, along_terms[side]);
                int term = done + STEP + own.term;
                next[side][n % OWN] = term < count ? source[side][lines[side][own.line] + terms[side][term]] : 0;
            }
            if (done >= 0) {
#pragma unroll
                for (int k = 0; k < STEP; k++)
#pragma unroll
                    for (int i = 0; i < OWN; i++)
#pragma unroll
                        for (int j = 0; j < OWN; j++)
                            chains[i][j] = fma_(slab[A][k][spread(y, i)], slab[B][k][spread(x, j)], chains[i][j]);
            }
            __syncthreads();
#pragma unroll
            for (int n = 0; n < 2 * OWN; n++) {
                Fetch own(n % OWN, along_terms[n / OWN]);
                slab[n / OWN][own.term][own.line] = next[n / OWN][n % OWN];
            }
            __syncthreads();
        }
#pragma unroll
        for (int n = 0; n < OWN * OWN; n++) sums[n / OWN][n % OWN] = add_(sums[n / OWN][n % OWN], chains[n / OWN][n % OWN]);
    }
    if (thread < SIDE) {
        lines[A][thread] = offset(given.rows, top + thread, OUT);
        lines[B][thread] = offset(given.columns, left + thread, OUT);
    }
    __syncthreads();
    REAL* out = given.out + given.start[OUT] + offset(given.batch, index, OUT) +
                part * given.count * given.height * given.width;
#pragma unroll
    for (int n = 0; n < OWN * OWN; n++) {
        int row = spread(y, n / OWN), column = spread(x, n % OWN);
        if (top + row < given.height && left + column < given.width)
            out[lines[A][row] + lines[B][column]] = sums[n / OWN][n % OWN];
    }
}

#endif
#endif

#ifdef SCATTER

struct Arguments {
    Long height, width;
    const REAL* values;
    const Long *order, *bounds;  // row r gets the values order[bounds[r]], up to order[bounds[r + 1]]
    REAL* out;
};

KERNEL {
    Long row = (Long)blockIdx.x * THREADS + threadIdx.x, column = digit(row, given.width);
    if (row >= given.height) return;
    REAL sum = 0;
    for (Long n = given.bounds[row]; n < given.bounds[row + 1]; n++)
        sum = add_(sum, given.values[given.order[n] * given.width + column]);
    given.out[row * given.width + column] = sum;
}

#endif
