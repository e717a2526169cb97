/* The inner loops with AVX2 and FMA. Only these functions are compiled for those instructions, so the program still
 * starts on a processor without them. Where there is AVX-512, a register holds two rows' eight lanes, for the same
 * bits. */
#include "kernels/base/arithmetic.h"
#include "kernels/cpu/loops.h"
#include "kernels/math/levels.h"

#ifdef __x86_64__
#include <cpuid.h>
#include <immintrin.h>
#include <math.h>

#define AVX2 __attribute__((target("avx2,fma,f16c")))
/* Inlined with constant arguments, such a function becomes one loop for each format and count. */
#define SPECIALISED AVX2 __attribute__((always_inline)) static inline
#define AVX512 __attribute__((target("avx2,fma,f16c,avx512f,avx512dq")))

enum {
    LANES = 8,
    STRIP_VECTORS = 8,
    PAIRED_INPUTS = 8 /* More would fit the registers, but are no faster. */
};

SPECIALISED __m256 load_floats(const void *data, ts_dtype dtype, int column) {
    if (dtype == TS_F32) {
        return _mm256_loadu_ps((const float *)data + column);
    }
    __m128i halves = _mm_loadu_si128((const __m128i *)((const uint16_t *)data + column));
    return dtype == TS_F16 ? _mm256_cvtph_ps(halves)
                           : _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_cvtepu16_epi32(halves), 16));
}

/* ts_level for eight values. */
SPECIALISED __m256 load_levels(const char *values, int column, ts_encoding encoding, int zero_point) {
    if (encoding == TS_FP8) { /* An F16 with the same fields is 256 times smaller. */
        __m128i signed_bytes = _mm_cvtepi8_epi16(_mm_loadl_epi64((const __m128i *)(values + column)));
        __m128i halves = _mm_andnot_si128(_mm_set1_epi16(0x4000), _mm_slli_epi16(signed_bytes, 7));
        return _mm256_mul_ps(_mm256_cvtph_ps(halves), _mm256_set1_ps(256));
    }
    if (encoding == TS_INT8) {
        __m256i bytes = _mm256_cvtepu8_epi32(_mm_loadl_epi64((const __m128i *)(values + column)));
        return _mm256_cvtepi32_ps(_mm256_sub_epi32(bytes, _mm256_set1_epi32(128)));
    }
    int32_t word;
    memcpy(&word, values + column / 2, sizeof word);
    __m256i shifted = _mm256_srlv_epi32(_mm256_set1_epi32(word), _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    if (encoding == TS_FP4) {
        __m256 sizes = _mm256_permutevar8x32_ps(_mm256_setr_ps(0, 0.5F, 1, 1.5F, 2, 3, 4, 6), shifted);
        return _mm256_or_ps(sizes, _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_srli_epi32(shifted, 3), 31)));
    }
    __m256i nibbles = _mm256_and_si256(shifted, _mm256_set1_epi32(15));
    return _mm256_cvtepi32_ps(_mm256_sub_epi32(nibbles, _mm256_set1_epi32(encoding == TS_UINT4 ? zero_point : 8)));
}

SPECIALISED __m256 load_quantised(const ts_dot_rows *rows, int row, int column, ts_dtype scale_type,
                                  ts_encoding encoding, bool round) {
    int index = column / ts_scale_columns(encoding);
    ts_group_scale group =
        ts_open_scale(encoding, scale_type == TS_F16 ? _cvtsh_ss(((const uint16_t *)rows->scales[row])[index])
                                                     : ts_load(rows->scales[row], scale_type, index));
    __m256 levels = load_levels(rows->values[row], column, encoding, group.zero_point);
    __m256 weights = _mm256_mul_ps(levels, _mm256_set1_ps(group.scale));
    if (!round) {
        return weights;
    }
    __m256i bits = _mm256_castps_si256(weights);
    __m256i odd = _mm256_and_si256(_mm256_srli_epi32(bits, 16), _mm256_set1_epi32(1));
    bits = _mm256_add_epi32(bits, _mm256_add_epi32(odd, _mm256_set1_epi32(0x7fff)));
    return _mm256_castsi256_ps(_mm256_slli_epi32(_mm256_srli_epi32(bits, 16), 16));
}

SPECIALISED float sum_lanes(__m256 lanes) {
    __m128 four = _mm_add_ps(_mm256_castps256_ps128(lanes), _mm256_extractf128_ps(lanes, 1));
    __m128 two = _mm_add_ps(four, _mm_movehl_ps(four, four));
    return _mm_cvtss_f32(_mm_add_ss(two, _mm_movehdup_ps(two)));
}

/* Rows are too short for the processor's own prefetcher to get ahead of four at once. They take turns, so that with
 * 16-bit weights each line of the next rows is asked for once. */
SPECIALISED void prefetch_next_rows(const ts_dot_rows *rows, int column, int weight_bits) {
    uintptr_t here = (uintptr_t)rows->values[(unsigned)column / LANES % TS_DOT_ROWS] + (size_t)column * weight_bits / 8;
    __builtin_prefetch((const void *)(here + rows->next_rows_bytes)); /* NOLINT(performance-no-int-to-ptr) */
}

SPECIALISED void dots_of(const ts_dot_rows *rows, const float *const *inputs, int count, float (*out)[TS_DOT_ROWS],
                         ts_dtype dtype, ts_encoding encoding, bool round) {
    __m256 sums[TS_DOT_INPUTS][TS_DOT_ROWS] = {0};
    int whole = rows->width - rows->width % LANES;
    int weight_bits = encoding != TS_PLAIN ? ts_encoding_bits(encoding) : dtype == TS_F32 ? 32 : 16;
    for (int column = 0; column < whole; column += LANES) {
        prefetch_next_rows(rows, column, weight_bits);
#pragma GCC unroll 4
        for (int row = 0; row < TS_DOT_ROWS; row++) {
            __m256 weights = encoding != TS_PLAIN ? load_quantised(rows, row, column, dtype, encoding, round)
                                                  : load_floats(rows->values[row], dtype, column);
#pragma GCC unroll 3
            for (int i = 0; i < count; i++) {
                sums[i][row] = _mm256_fmadd_ps(weights, _mm256_loadu_ps(inputs[i] + column), sums[i][row]);
            }
        }
    }
#pragma GCC unroll 3
    for (int i = 0; i < count; i++) {
#pragma GCC unroll 4
        for (int row = 0; row < TS_DOT_ROWS; row++) {
            out[i][row] = sum_lanes(sums[i][row]);
        }
    }
    for (int column = whole; column < rows->width; column++) {
        for (int i = 0; i < count * TS_DOT_ROWS; i++) {
            float *sum = &out[i / TS_DOT_ROWS][i % TS_DOT_ROWS];
            *sum = fmaf(ts_load(rows->values[i % TS_DOT_ROWS], dtype, column), inputs[i / TS_DOT_ROWS][column], *sum);
        }
    }
}

SPECIALISED void dots_by_count(const ts_dot_rows *rows, const float *const *inputs, int count,
                               float (*out)[TS_DOT_ROWS], ts_dtype dtype, ts_encoding encoding, bool round) {
    if (count == 1) {
        dots_of(rows, inputs, 1, out, dtype, encoding, round);
    } else if (count == 2) {
        dots_of(rows, inputs, 2, out, dtype, encoding, round);
    } else {
        dots_of(rows, inputs, TS_DOT_INPUTS, out, dtype, encoding, round);
    }
}

SPECIALISED void dots_by_type(const ts_dot_rows *rows, const float *const *inputs, int count, float (*out)[TS_DOT_ROWS],
                              ts_encoding encoding) {
    if (rows->dtype == TS_BF16) {
        dots_by_count(rows, inputs, count, out, TS_BF16, encoding, false);
    } else if (rows->dtype == TS_F16) {
        dots_by_count(rows, inputs, count, out, TS_F16, encoding, false);
    } else {
        dots_by_count(rows, inputs, count, out, TS_F32, encoding, false);
    }
}

SPECIALISED void quantised_dots(const ts_dot_rows *rows, const float *const *inputs, int count,
                                float (*out)[TS_DOT_ROWS], ts_encoding encoding) {
    if (rows->round_to_bf16) {
        dots_by_count(rows, inputs, count, out, TS_BF16, encoding, true);
    } else {
        dots_by_type(rows, inputs, count, out, encoding);
    }
}

AVX2 static void dots(const ts_dot_rows *rows, const float *const *inputs, int count, float (*out)[TS_DOT_ROWS]) {
    switch (rows->encoding) {
    case TS_PLAIN:
        dots_by_type(rows, inputs, count, out, TS_PLAIN);
        break;
    case TS_INT4:
        quantised_dots(rows, inputs, count, out, TS_INT4);
        break;
    case TS_INT8:
        quantised_dots(rows, inputs, count, out, TS_INT8);
        break;
    case TS_UINT4:
        dots_by_count(rows, inputs, count, out, TS_F32, TS_UINT4, false);
        break;
    case TS_FP8:
        dots_by_count(rows, inputs, count, out, TS_F32, TS_FP8, false);
        break;
    case TS_FP4:
        dots_by_count(rows, inputs, count, out, TS_F32, TS_FP4, false);
        break;
    }
}

AVX512 __attribute__((always_inline)) static inline void
paired_dots_of(const ts_dot_rows *rows, const float *const *inputs, int count, float (*out)[TS_DOT_ROWS]) {
    __m512 sums[PAIRED_INPUTS][TS_DOT_ROWS / 2] = {0};
    for (int column = 0; column < rows->width; column += LANES) {
        prefetch_next_rows(rows, column, 16);
        __m512 pairs[TS_DOT_ROWS / 2];
#pragma GCC unroll 2
        for (int row = 0; row < TS_DOT_ROWS; row += 2) {
            __m256i both = _mm256_loadu2_m128i((const __m128i *)((const uint16_t *)rows->values[row + 1] + column),
                                               (const __m128i *)((const uint16_t *)rows->values[row] + column));
            pairs[row / 2] = _mm512_castsi512_ps(_mm512_slli_epi32(_mm512_cvtepu16_epi32(both), 16));
        }
#pragma GCC unroll 16
        for (int i = 0; i < count; i++) {
            __m512 twice = _mm512_broadcast_f32x8(_mm256_loadu_ps(inputs[i] + column));
            sums[i][0] = _mm512_fmadd_ps(pairs[0], twice, sums[i][0]);
            sums[i][1] = _mm512_fmadd_ps(pairs[1], twice, sums[i][1]);
        }
    }
#pragma GCC unroll 16
    for (int i = 0; i < count; i++) {
#pragma GCC unroll 2
        for (int row = 0; row < TS_DOT_ROWS; row += 2) {
            out[i][row] = sum_lanes(_mm512_castps512_ps256(sums[i][row / 2]));
            out[i][row + 1] = sum_lanes(_mm512_extractf32x8_ps(sums[i][row / 2], 1));
        }
    }
}

/* It leaves no short rest where that can be helped. */
AVX512 static int paired_dots(const ts_dot_rows *rows, const float *const *inputs, int count,
                              float (*out)[TS_DOT_ROWS]) {
    if (rows->encoding != TS_PLAIN || rows->dtype != TS_BF16 || rows->width % LANES != 0) {
        return 0;
    }
    switch (count > PAIRED_INPUTS ? ts_min(count - 4, PAIRED_INPUTS) : count) {
#define CASE(n)                                                                                                        \
    case n:                                                                                                            \
        paired_dots_of(rows, inputs, n, out);                                                                          \
        return n
        CASE(4);
        CASE(5);
        CASE(6);
        CASE(7);
        CASE(8);
#undef CASE
    default:
        return 0;
    }
}

/* Keeps `vectors` vectors of the sum, from `column` on, in registers across all the rows. */
SPECIALISED void add_weighted_strip(float *sum, int column, int vectors, const void *const *rows, ts_dtype dtype,
                                    const float *weights, int count) {
    __m256 strip[STRIP_VECTORS];
    for (int v = 0; v < vectors; v++) {
        strip[v] = _mm256_loadu_ps(sum + column + v * LANES);
    }
    for (int j = 0; j < count; j++) {
#pragma GCC unroll 8
        for (int v = 0; v < vectors; v++) {
            __m256 values = load_floats(rows[j], dtype, column + v * LANES);
            strip[v] = _mm256_fmadd_ps(_mm256_set1_ps(weights[j]), values, strip[v]);
        }
    }
    for (int v = 0; v < vectors; v++) {
        _mm256_storeu_ps(sum + column + v * LANES, strip[v]);
    }
}

SPECIALISED void add_weighted_of(float *sum, int width, const void *const *rows, ts_dtype dtype, const float *weights,
                                 int count) {
    int column = 0;
    for (; column + STRIP_VECTORS * LANES <= width; column += STRIP_VECTORS * LANES) {
        add_weighted_strip(sum, column, STRIP_VECTORS, rows, dtype, weights, count);
    }
    for (; column + LANES <= width; column += LANES) {
        add_weighted_strip(sum, column, 1, rows, dtype, weights, count);
    }
    for (; column < width; column++) {
        for (int j = 0; j < count; j++) {
            sum[column] = fmaf(weights[j], ts_load(rows[j], dtype, column), sum[column]);
        }
    }
}

AVX2 static void add_weighted(float *sum, int width, const void *const *rows, ts_dtype dtype, const float *weights,
                              int count) {
    if (dtype == TS_F32) {
        add_weighted_of(sum, width, rows, TS_F32, weights, count);
    } else {
        add_weighted_of(sum, width, rows, TS_BF16, weights, count);
    }
}

const ts_cpu_loops *ts_avx2_loops(void) {
    static const ts_cpu_loops loops[] = {{"AVX2", dots, add_weighted, NULL}, {"AVX2", dots, add_weighted, paired_dots}};
    unsigned leaf[4] = {0};
    bool has_f16c = __get_cpuid(1, &leaf[0], &leaf[1], &leaf[2], &leaf[3]) && (leaf[2] & bit_F16C) != 0;
    bool has_avx512 = __builtin_cpu_supports("avx512f") && __builtin_cpu_supports("avx512dq");
    return has_f16c && __builtin_cpu_supports("avx2") && __builtin_cpu_supports("fma") ? &loops[has_avx512] : NULL;
}

#else

const ts_cpu_loops *ts_avx2_loops(void) {
    return NULL;
}

#endif
