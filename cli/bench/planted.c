#include "cli/bench/planted.h"

#include "cli/bench/errors.h"
#include "kernels/math/noise.h"

enum {
    SAMPLED_OUTPUTS = 24,
    PARTIAL_SUMS = 8, /* independent, so that the loop vectorises */
};

/* One row of weights as ts_matrix_write takes it, and as what it means. */
typedef struct known_row {
    uint8_t codes[TS_MAX_PLANTED_INPUTS];
    uint16_t scales[TS_MAX_PLANTED_INPUTS / TS_INT4_GROUP];
    uint16_t weights[TS_MAX_PLANTED_INPUTS];
} known_row;

int ts_sampled(int index, int count, int total, uint64_t seed) {
    if (index == 0 || index == count - 1) {
        return index == 0 ? 0 : total - 1;
    }
    int first = (int)((int64_t)index * total / count);
    int end = (int)((int64_t)(index + 1) * total / count);
    return first + (int)(ts_mix64(ts_mix64(seed) + index) % (uint64_t)(end - first));
}

float ts_planted_deviation(int inputs) {
    return 1 / sqrtf((float)inputs);
}

/* BF16 weights are made as INT8's are, and written as what those mean. */
static void make_row(const ts_planted *planted, int row, known_row *out) {
    int bits = planted->bits == 4 ? 4 : 8;
    int zero = 1 << (bits - 1);
    float mean_scale = ts_planted_deviation(planted->inputs) * sqrtf(3) / (float)zero;
    uint64_t counter = ts_mix64(ts_mix64(planted->seed) + row);
    for (int group = 0; group < planted->inputs / TS_INT4_GROUP; group++) {
        float scale = mean_scale * (0.5F + (float)(ts_mix64(counter++) >> 40) * 0x1p-24F);
        ts_convert(&out->scales[group], TS_BF16, &scale, TS_F32, 1);
        uint8_t *codes = out->codes + group * TS_INT4_GROUP * bits / 8;
        for (int byte = 0; byte < TS_INT4_GROUP * bits / 8; byte += sizeof(uint64_t)) {
            uint64_t word = ts_mix64(counter++);
            memcpy(codes + byte, &word, sizeof word);
        }
        float weights[TS_INT4_GROUP];
        for (int i = 0; i < TS_INT4_GROUP; i++) {
            int code = bits == 4 ? codes[i / 2] >> i % 2 * 4 & 0xf : codes[i];
            weights[i] = (float)(code - zero) * ts_widen_bf16(out->scales[group]);
        }
        ts_convert(out->weights + group * TS_INT4_GROUP, TS_BF16, weights, TS_F32, TS_INT4_GROUP);
    }
}

static int sampled_output(const ts_planted *planted, int index) {
    return ts_sampled(index, SAMPLED_OUTPUTS, planted->outputs, planted->seed);
}

void ts_plant_in_matrix(ts_device *device, ts_matrix *matrix, int member, const ts_planted *planted) {
    known_row known;
    ts_matrix_rows source = {.values = planted->bits == 16 ? (const void *)known.weights : known.codes,
                             .value_stride = (size_t)planted->inputs * planted->bits / 8,
                             .scales = known.scales,
                             .scale_stride = planted->inputs / TS_INT4_GROUP * sizeof *known.scales,
                             .dtype = TS_BF16,
                             .rows = 1};
    for (int index = 0; index < SAMPLED_OUTPUTS; index++) {
        for (int half = 0; half <= planted->gated; half++) {
            int row = half * planted->outputs + sampled_output(planted, index);
            make_row(planted, row, &known);
            ts_matrix_write(device, matrix, member, row, &source);
        }
    }
}

void ts_plant_in_view(ts_device *device, ts_view weights, const ts_planted *planted) {
    known_row known;
    for (int index = 0; index < SAMPLED_OUTPUTS; index++) {
        int row = sampled_output(planted, index);
        make_row(planted, row, &known);
        ts_device_copy(device, ts_view_from_row(weights, row).data, known.weights,
                       planted->inputs * sizeof *known.weights);
    }
}

/* The product of two BF16 numbers is exact as a float. */
static double dot(const uint16_t *a, const uint16_t *b, int count) {
    double sums[PARTIAL_SUMS] = {0};
    for (int first = 0; first < count; first += PARTIAL_SUMS) {
        for (int i = 0; i < PARTIAL_SUMS; i++) {
            sums[i] += ts_widen_bf16(a[first + i]) * ts_widen_bf16(b[first + i]);
        }
    }
    for (int i = 1; i < PARTIAL_SUMS; i++) {
        sums[0] += sums[i];
    }
    return sums[0];
}

double ts_planted_error(const ts_planted *planted, const ts_product_row *rows, int count) {
    known_row known[2] = {0};
    double worst = 0;
    for (int index = 0; index < SAMPLED_OUTPUTS; index++) {
        int output = sampled_output(planted, index);
        for (int half = 0; half <= planted->gated; half++) {
            make_row(planted, half * planted->outputs + output, &known[half]);
        }
        for (int row = 0; row < count; row++) {
            double expected = dot(known[0].weights, rows[row].in, planted->inputs);
            if (planted->gated) {
                expected *= dot(known[1].weights, rows[row].in, planted->inputs) / (1 + exp(-expected));
            }
            worst = ts_worse_error(worst, ts_relative_error(ts_widen_bf16(rows[row].out[output]), expected, 1));
        }
    }
    return worst;
}
