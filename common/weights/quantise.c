/* Round-to-nearest quantisation with a search for each scale. Groups are worked on side by side, one in each lane, and
 * compared as integers. So every inner loop is the same branchless work for all lanes, which compilers vectorise, and
 * no value can make a conversion undefined. */
#include "common/weights/quantise.h"

#include "kernels/base/float_bits.h"
#include "kernels/base/host.h"
#include "kernels/cpu/threads.h"

#include <math.h>
#include <string.h>

#define INLINED __attribute__((always_inline)) static inline

enum {
    GROUP = TS_INT4_GROUP,
    LANES = 32,
    THREAD_WEIGHTS = 1 << 18, /* fewer do not pay for starting a thread */
    MAX_THREADS = 32,
    MAGNITUDE = 0x7fffffff, /* these three are bits of floats */
    INFINITE = 0x7f800000,
    NEGLIGIBLE = 0x04000000, /* 2^-119: the scale of a smaller weight would have no finite inverse */
    BF16_NAN = 0x7fc0,
};

/* Adding this to a small float rounds it to an integer, which the sum's low bits then hold. */
static const float ROUNDER = 0x1.8p23F;

/* The levels, before clamping to -8..7, at which INT4's search tries a group's largest weight. */
static const float REACHES[] = {-8.0F, -6.8F, -7.1F, -7.4F, -7.7F, -8.25F, -8.5F, -8.75F,
                                -9.0F, -9.3F, -9.7F, 6.8F,  7.1F,  7.4F,   7.7F,  8.0F};

typedef struct block {
    float weights[GROUP][LANES];
    float largest[LANES]; /* by magnitude, with its sign; 1 for a group of negligible weights */
    float scales[LANES];  /* BF16 values */
} block;

/* Signed, since vector units compare those. */
INLINED int32_t bits_of(float value) {
    return (int32_t)ts_float_bits(value);
}

INLINED float choose(bool condition, float chosen, float otherwise) {
    int32_t mask = -(int32_t)condition;
    return ts_bits_float((bits_of(chosen) & mask) | (bits_of(otherwise) & ~mask));
}

INLINED float rounded_to_bf16(float value) {
    return ts_bits_float((ts_float_bits(value) + 0x8000U) & 0xffff0000U);
}

/* The integer from -half to half - 1 that is nearest to `value`. */
INLINED int nearest_level(float value, int half) {
    int32_t zero = bits_of(ROUNDER);
    return ts_min(ts_max(bits_of(value + ROUNDER), zero - half), zero + half - 1) - zero;
}

INLINED void find_largest(block *groups) {
    float largest[LANES] = {0};
    for (int column = 0; column < GROUP; column++) {
        for (int lane = 0; lane < LANES; lane++) {
            float weight = groups->weights[column][lane];
            largest[lane] =
                choose((bits_of(weight) & MAGNITUDE) > (bits_of(largest[lane]) & MAGNITUDE), weight, largest[lane]);
        }
    }
    for (int lane = 0; lane < LANES; lane++) {
        groups->largest[lane] = choose((bits_of(largest[lane]) & MAGNITUDE) < NEGLIGIBLE, 1.0F, largest[lane]);
    }
}

/* Each reach gives the weights levels, and those levels a scale by least squares. The best scale is judged as BF16
 * holds it. Sums are in units of the largest weight, so that they cannot overflow. */
INLINED void search_int4_scales(block *groups) {
    float units[GROUP][LANES];
    float inverses[LANES];
    float best_gains[LANES] = {0};
    for (int lane = 0; lane < LANES; lane++) {
        inverses[lane] = 1.0F / groups->largest[lane];
        groups->scales[lane] = 1.0F;
    }
    for (int column = 0; column < GROUP; column++) {
        for (int lane = 0; lane < LANES; lane++) {
            units[column][lane] = groups->weights[column][lane] * inverses[lane];
        }
    }
    for (size_t trial = 0; trial < sizeof REACHES / sizeof *REACHES; trial++) {
        float products[LANES] = {0};
        float squares[LANES] = {0};
        for (int column = 0; column < GROUP; column++) {
            for (int lane = 0; lane < LANES; lane++) {
                float level = (float)nearest_level(units[column][lane] * REACHES[trial], 8);
                products[lane] += level * units[column][lane];
                squares[lane] += level * level;
            }
        }
        for (int lane = 0; lane < LANES; lane++) {
            float scale = rounded_to_bf16(products[lane] / squares[lane] * groups->largest[lane]);
            float step = scale * inverses[lane];
            float gain = step * (2 * products[lane] - step * squares[lane]); /* by which the squared error falls */
            bool better = gain > best_gains[lane];
            groups->scales[lane] = choose(better, scale, groups->scales[lane]);
            best_gains[lane] = choose(better, gain, best_gains[lane]);
        }
    }
}

/* `weights` is [LANES, GROUP], of which `count` groups are written out. */
INLINED void quantise_groups(const float *weights, int count, int bits, uint8_t *values, uint16_t *scales) {
    block groups;
    for (int column = 0; column < GROUP; column++) {
        for (int lane = 0; lane < LANES; lane++) {
            groups.weights[column][lane] = weights[lane * GROUP + column];
        }
    }
    find_largest(&groups);
    if (bits == 4) {
        search_int4_scales(&groups);
    }
    int half = 1 << (bits - 1);
    for (int lane = 0; lane < count; lane++, weights += GROUP, values += GROUP / 8 * bits) {
        float scale = bits == 4 ? groups.scales[lane] : rounded_to_bf16(groups.largest[lane] / 127);
        bool finite = (bits_of(groups.largest[lane]) & MAGNITUDE) < INFINITE;
        scales[lane] = finite ? ts_float_bits(scale) >> 16 : BF16_NAN;
        float inverse = 1.0F / scale;
        uint8_t levels[GROUP];
        for (int column = 0; column < GROUP; column++) {
            levels[column] = (uint8_t)(nearest_level(weights[column] * inverse, half) + half);
        }
        if (bits == 8) {
            memcpy(values, levels, GROUP);
            continue;
        }
        for (size_t pair = 0; pair < GROUP / 2; pair++) {
            values[pair] = (uint8_t)(levels[2 * pair] | levels[2 * pair + 1] << 4);
        }
    }
}

typedef struct quantising {
    const ts_matrix_rows *source;
    int groups, bits; /* groups in a row */
    uint8_t *values;
    uint16_t *scales;
} quantising;

INLINED void quantise_row(const quantising *job, int row) {
    const ts_matrix_rows *source = job->source;
    const char *in = (const char *)source->values + row * source->value_stride;
    float weights[LANES * GROUP] = {0};
    for (int first = 0; first < job->groups; first += LANES) {
        int count = ts_min(LANES, job->groups - first);
        size_t group = (size_t)row * job->groups + first;
        ts_convert(weights, TS_F32, in + ts_dtype_size(source->dtype) * first * GROUP, source->dtype,
                   (size_t)count * GROUP);
        quantise_groups(weights, count, job->bits, job->values + group * GROUP / 8 * job->bits, job->scales + group);
    }
}

static void portable_task(const void *job, int row) {
    quantise_row(job, row);
}

#ifdef __x86_64__
__attribute__((target("avx2"))) static void avx2_task(const void *job, int row) {
    quantise_row(job, row);
}
#endif

static ts_task *fastest_task(void) {
#ifdef __x86_64__
    if (__builtin_cpu_supports("avx2")) {
        return avx2_task;
    }
#endif
    return portable_task;
}

size_t ts_quantised_bytes(int rows, int columns, int bits) {
    return (size_t)rows * (columns / GROUP) * ((size_t)GROUP / 8 * bits + sizeof(uint16_t));
}

ts_status ts_quantise(const ts_matrix_rows *source, int columns, int bits, void *buffer, ts_matrix_rows *out) {
    size_t value_stride = (size_t)columns / 8 * bits;
    quantising job = {.source = source, .groups = columns / GROUP, .bits = bits, .values = buffer};
    job.scales = (uint16_t *)(job.values + source->rows * value_stride);
    *out = (ts_matrix_rows){.values = job.values,
                            .value_stride = value_stride,
                            .scales = job.scales,
                            .scale_stride = job.groups * sizeof *job.scales,
                            .dtype = TS_BF16,
                            .rows = source->rows};
    double weights = (double)source->rows * columns;
    int useful = (int)fmin(MAX_THREADS, weights / THREAD_WEIGHTS);
    ts_threads *threads;
    TS_TRY(ts_threads_create(ts_max(1, ts_min(useful, ts_host_processors())), &threads));
    ts_threads_run(threads, source->rows, weights, fastest_task(), &job);
    ts_threads_destroy(threads);
    return TS_OK;
}
