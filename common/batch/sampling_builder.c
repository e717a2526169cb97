#include "common/batch/sampling_builder.h"

#include "kernels/math/logits_processors.h"

ts_sampling_builder ts_sampling_builder_create(const ts_batch_builder *stage, ts_arena *arena, int vocabulary) {
    size_t bytes =
        stage->limits.max_sequences * (sizeof(ts_logits_processors) + TS_MAX_LOGIT_BIASES * sizeof(ts_logit_bias));
    return (ts_sampling_builder){.stage = stage,
                                 .vocabulary = vocabulary,
                                 .host_block = ts_arena_alloc_host(arena, bytes),
                                 .device_block = ts_arena_alloc(arena, bytes)};
}

/* The best token is never cut off, so a greedy choice needs no cutoff. */
static ts_logits_processors processors_in_effect(const ts_step_item *item, int vocabulary, int first_bias) {
    const ts_sampling *asked = &item->sampling;
    bool samples = asked->temperature > 0;
    return (ts_logits_processors){
        .top_k = samples && asked->top_k < (uint32_t)vocabulary ? (int32_t)asked->top_k : 0,
        .top_p = samples && asked->top_p < 1 ? asked->top_p : 0,
        .min_p = samples ? asked->min_p : 0,
        .repetition_penalty = asked->repetition_penalty != 1 ? asked->repetition_penalty : 0,
        .presence_penalty = asked->presence_penalty,
        .frequency_penalty = asked->frequency_penalty,
        .prompt_length = ts_max(item->prompt_length, 0),
        .first_bias = first_bias,
        .bias_count = (int32_t)asked->bias_count,
    };
}

ts_status ts_sampling_build(ts_sampling_builder *staged, const ts_step_item *items, int count) {
    const ts_batch_builder *stage = staged->stage;
    size_t span_bytes = stage->size.spans * sizeof(ts_logits_processors);
    ts_logit_bias *biases = (ts_logit_bias *)(staged->host_block + stage->size.spans);
    int bias_count = 0;
    staged->needs = 0;
    memset(staged->host_block, 0, span_bytes);
    for (int i = 0; i < count; i++) {
        const ts_sampling *asked = &items[i].sampling;
        if (stage->spans[i].outputs == 0) {
            continue;
        }
        if (asked->bias_count > TS_MAX_LOGIT_BIASES) {
            return TS_FAIL(TS_INVALID, "a sequence takes at most %d logit biases, not %zu", TS_MAX_LOGIT_BIASES,
                           asked->bias_count);
        }
        ts_logits_processors processors = staged->host_block[i] =
            processors_in_effect(&items[i], staged->vocabulary, bias_count);
        for (size_t entry = 0; entry < asked->bias_count; entry++) {
            biases[bias_count++] = asked->biases[entry];
        }
        /* The kernels pass over a row that has no processor, so a masked one gets a bias for no token. */
        if (items[i].is_masked && !ts_changes_choice(&processors)) {
            staged->host_block[i].bias_count = processors.bias_count = 1;
            biases[bias_count++] = (ts_logit_bias){.token = -1};
        }
        staged->needs |= (items[i].is_masked ? TS_NEEDS_MASKS : 0) | (items[i].scored != NULL ? TS_NEEDS_SCORES : 0);
        staged->needs |= (ts_changes_choice(&processors) ? TS_NEEDS_PROCESSORS : 0) |
                         (processors.top_k > 0 ? TS_NEEDS_TOP_K : 0) | (processors.top_p > 0 ? TS_NEEDS_TOP_P : 0) |
                         (asked->top_logprobs > 0 ? TS_NEEDS_ALTERNATIVES : 0);
    }
    if (staged->needs != 0) {
        ts_device_copy(stage->device, staged->device_block, staged->host_block,
                       span_bytes + bias_count * sizeof *biases);
    }
    return TS_OK;
}

ts_process_logits_params ts_built_sampling(const ts_sampling_builder *staged, int first, int count) {
    const ts_batch_builder *stage = staged->stage;
    return (ts_process_logits_params){.rows = {.batch = stage->batch,
                                               .processors = staged->needs != 0 ? staged->device_block : NULL,
                                               .output_rows = stage->output_rows + first,
                                               .count = count,
                                               .vocabulary = staged->vocabulary},
                                      .biases = (const ts_logit_bias *)(staged->device_block + stage->size.spans),
                                      .any_top_k = (staged->needs & TS_NEEDS_TOP_K) != 0,
                                      .any_top_p = (staged->needs & TS_NEEDS_TOP_P) != 0};
}
