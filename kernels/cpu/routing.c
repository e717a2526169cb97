/* MoE top-k routing, and the weighted sum of the experts' outputs. */
#include "kernels/cpu/cpu.h"
#include "kernels/math/formulas.h"
#include "kernels/math/ranking.h"

/* The highest key under `bound`, which gives the keys in falling order when each result is the next bound. */
static uint64_t highest_under(const uint64_t *keys, int count, uint64_t bound) {
    uint64_t highest = 0;
    for (int i = 0; i < count; i++) {
        highest = keys[i] < bound ? ts_higher_key(highest, keys[i]) : highest;
    }
    return highest;
}

/* Keys every expert of the kept groups by its biased score, and the others as "none". */
static void key_experts(const ts_route_params *params, const float *biased, uint64_t *keys) {
    int group_size = params->routing.expert_count / params->groups;
    uint64_t group_keys[TS_MAX_EXPERTS];
    for (int group = 0; group < params->groups; group++) {
        group_keys[group] = ts_rank_key(ts_sum_of_best_two(biased + group * group_size, group_size), group);
    }
    uint64_t last_kept = UINT64_MAX;
    for (int kept = 0; kept < params->kept_groups; kept++) {
        last_kept = highest_under(group_keys, params->groups, last_kept);
    }
    for (int group = 0; group < params->groups; group++) {
        for (int expert = group * group_size; expert < (group + 1) * group_size; expert++) {
            keys[expert] = group_keys[group] >= last_kept ? ts_rank_key(biased[expert], expert) : 0;
        }
    }
}

static void route_row(const ts_route_params *params, int row) {
    const ts_routing *routing = &params->routing;
    const float *logits = params->logits + (size_t)row * routing->expert_count;
    int32_t *experts = routing->experts + (size_t)row * routing->top_k;
    float *weights = routing->weights + (size_t)row * routing->top_k;
    if (params->row_info != NULL && params->row_info[row].span < 0) {
        for (int j = 0; j < routing->top_k; j++) {
            experts[j] = -1;
            weights[j] = 0.0F;
        }
        return;
    }
    float biased[TS_MAX_EXPERTS] = {0};
    uint64_t keys[TS_MAX_EXPERTS] = {0};
    for (int expert = 0; expert < routing->expert_count; expert++) {
        biased[expert] = ts_routing_score(params, logits[expert]) + ts_routing_bias(params, expert);
    }
    key_experts(params, biased, keys);

    float scores[TS_MAX_EXPERTS_PER_ROW];
    uint64_t picked = UINT64_MAX;
    for (int j = 0; j < routing->top_k; j++) {
        picked = highest_under(keys, routing->expert_count, picked);
        experts[j] = ts_ranked_id(picked);
        scores[j] = ts_routing_score(params, logits[experts[j]]);
    }
    for (int j = 0; j < routing->top_k; j++) {
        weights[j] = ts_pick_weight(params, row, scores, j);
    }
}

/* A counting sort: each expert's count becomes the end of its picks, and falls to their start as they are placed. */
static void plan_picks(const ts_routing *routing) {
    ts_cpu_plan plan = ts_cpu_plan_of(routing);
    int picks = routing->rows * routing->top_k;
    memset(plan.starts, 0, ((size_t)routing->expert_count + 1) * sizeof *plan.starts);
    for (int pick = 0; pick < picks; pick++) {
        if (routing->experts[pick] >= 0) {
            plan.starts[routing->experts[pick]]++;
        }
    }
    for (int expert = 1; expert <= routing->expert_count; expert++) {
        plan.starts[expert] += plan.starts[expert - 1];
    }
    for (int pick = picks - 1; pick >= 0; pick--) {
        if (routing->experts[pick] >= 0) {
            plan.picks[--plan.starts[routing->experts[pick]]] = pick;
        }
    }
}

void ts_cpu_route(ts_device *device, const ts_route_params *params) {
    (void)device;
    for (int row = 0; row < params->routing.rows; row++) {
        route_row(params, row);
    }
    plan_picks(&params->routing);
}

void ts_cpu_mix_experts(ts_device *device, const ts_mix_experts_params *params) {
    const ts_routing *routing = &params->routing;
    for (int row = 0; row < routing->rows; row++) {
        size_t first_pick = (size_t)row * routing->top_k;
        float *out = params->out + (size_t)row * params->width;
        if (!params->accumulate) {
            memset(out, 0, (size_t)params->width * sizeof *out);
        }
        if (routing->experts[first_pick] < 0) {
            continue;
        }
        const void *picks[TS_MAX_EXPERTS_PER_ROW];
        for (int j = 0; j < routing->top_k; j++) {
            picks[j] = ts_element(params->picks, first_pick + j, 0);
        }
        ts_cpu(device)->loops->add_weighted(out, params->width, picks, params->picks.dtype,
                                            routing->weights + first_pick, routing->top_k);
    }
}
