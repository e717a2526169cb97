/* The bytes of a random fill, eight at a time, from a counter. Private to kernels/. */
#ifndef TS_KERNELS_MATH_RANDOM_WORDS_H
#define TS_KERNELS_MATH_RANDOM_WORDS_H

#include "kernels/base/float_bits.h"
#include "kernels/dtype.h"
#include "kernels/math/noise.h"

typedef struct ts_random_job {
    char *data;
    size_t rows, row_bytes, stride; /* the stride is in bytes */
    int integer_bits;               /* 4 or 8 for quantised values; 0 for floats, which the next three describe */
    ts_dtype dtype;
    float centre, spread;
    uint64_t key;
} ts_random_job;

/* The lowest code has no opposite, so it becomes the code of zero. */
TS_INLINE uint64_t ts_balanced_codes(uint64_t bits, int width) {
    uint64_t tops = width == 4 ? 0x8888888888888888ULL : 0x8080808080808080ULL;
    uint64_t nonzero = ((bits & ~tops) + ~tops) | bits;
    return bits | (~nonzero & tops);
}

/* `value` is finite. Ties round away from zero. */
TS_INLINE uint64_t ts_float_code(float value, ts_dtype dtype) {
    /* This factor gives a float the exponent field of an F16, subnormals included. */
    float scaled = dtype == TS_F16 ? fmaxf(fminf(value, 65504.0F), -65504.0F) * 0x1p-112F : value;
    uint32_t bits = ts_float_bits(scaled);
    if (dtype == TS_F16) {
        return (bits >> 16 & 0x8000U) | ((bits & 0x7fffffffU) + 0x1000U) >> 13;
    }
    return dtype == TS_BF16 ? (bits + 0x8000U) >> 16 : bits;
}

TS_INLINE uint64_t ts_random_floats(const ts_random_job *job, uint64_t bits, int width) {
    const int precision = width == 32 ? 23 : 16;
    const float step = 2.0F / (float)(1 << precision);
    uint64_t word = 0;
    for (int shift = 0; shift < 64; shift += width) {
        float unit = ((float)((uint32_t)(bits >> shift) & ((1U << precision) - 1)) + 0.5F) * step - 1.0F;
        word |= ts_float_code(job->centre + job->spread * unit, job->dtype) << shift;
    }
    return word;
}

TS_INLINE size_t ts_random_row_words(const ts_random_job *job) {
    return (job->row_bytes + sizeof(uint64_t) - 1) / sizeof(uint64_t);
}

/* Writes word `index`, counted over all rows. A row's last word may be short. */
TS_INLINE void ts_write_random_word(const ts_random_job *job, size_t index) {
    uint64_t word = ts_mix64(job->key + index);
    if (job->integer_bits != 0) {
        word = ts_balanced_codes(word, job->integer_bits);
    } else {
        word = job->dtype == TS_F32 ? ts_random_floats(job, word, 32) : ts_random_floats(job, word, 16);
    }
    size_t row = job->rows == 1 ? 0 : index / ts_random_row_words(job);
    size_t offset = (index - row * ts_random_row_words(job)) * sizeof word;
    char *to = job->data + row * job->stride + offset;
    if ((uintptr_t)to % sizeof word == 0 && offset + sizeof word <= job->row_bytes) {
        *(uint64_t *)to = word;
        return;
    }
    for (size_t byte = 0; byte < sizeof word && offset + byte < job->row_bytes; byte++) {
        to[byte] = (char)(word >> 8 * byte);
    }
}

#endif
