#include "verifier_svc/engine/sampler.h"

enum {
    GATHERED_ROWS = 32,
    PROCESSED_BYTES = 20 << 20, /* of logits at a time: 32 of Kimi's rows, which stay in a GPU's L2 cache */
};

/* Ranks must exchange equal lengths, so all make room for rows as wide as rank 0's. */
static size_t widest_row(const ts_sampler *output) {
    return ts_target_tokens(output->config, 0, output->ranks.count).count;
}

static ts_processor_buffers create_processor_buffers(const ts_sampler *output, ts_arena *arena, int max_rows) {
    int ranks = output->ranks.count;
    size_t row_bytes = ranks * widest_row(output) * sizeof(float);
    size_t rows = ts_min(ts_max((int)(PROCESSED_BYTES / row_bytes), 1), ts_ceil_div(max_rows, ranks));
    ts_processor_buffers buffers = {.rows = (int)rows,
                                    .adjusted = ts_arena_alloc(arena, rows * row_bytes),
                                    .cutoffs = ts_arena_alloc(arena, rows * sizeof(ts_cutoff)),
                                    .top_tokens = ts_arena_alloc(arena, rows * TS_MAX_TOP_LOGPROBS * sizeof(int32_t)),
                                    .top_logprobs = ts_arena_alloc(arena, rows * TS_MAX_TOP_LOGPROBS * sizeof(float))};
    if (ranks > 1) {
        buffers.whole = ts_arena_alloc(arena, rows * row_bytes);
        buffers.choices = ts_arena_alloc(arena, rows * sizeof(ts_choice));
        buffers.alternatives = ts_arena_alloc(arena, rows * TS_MAX_TOP_LOGPROBS * sizeof(ts_choice));
        buffers.scores = ts_arena_alloc(arena, rows * TS_MAX_TOP_LOGPROBS * sizeof(ts_choice));
    }
    return buffers;
}

ts_sampler ts_sampler_create(ts_device *device, ts_arena *arena, const ts_target_config *config, int max_rows,
                             ts_ranks ranks) {
    ts_sampler output = {.device = device, .config = config, .ranks = ranks};
    size_t owned_rows = max_rows + ranks.count - 1; /* ranks own equal numbers of rows, which may overshoot the last */
    output.logits = ts_arena_view(arena, TS_F32, owned_rows, (int)widest_row(&output));
    output.logits.stride = ts_target_tokens(config, ranks.rank, ranks.count).count;
    output.choices = ts_arena_alloc(arena, owned_rows * sizeof(ts_choice));
    output.alternatives = ts_arena_alloc(arena, owned_rows * TS_MAX_TOP_LOGPROBS * sizeof(ts_choice));
    output.partials = output.all_partials = ts_arena_alloc(arena, max_rows * sizeof(ts_partial_argmax));
    if (ranks.count > 1) {
        output.all_partials = ts_arena_alloc(arena, (size_t)ranks.count * max_rows * sizeof(ts_partial_argmax));
        output.gathered = ts_arena_alloc(arena, widest_row(&output) * ranks.count * GATHERED_ROWS * sizeof(float));
    }
    output.processing = create_processor_buffers(&output, arena, max_rows);
    output.mask_of_output = ts_arena_alloc(arena, max_rows * sizeof(int32_t));
    output.masks = ts_arena_alloc(arena, sizeof(uint32_t) * max_rows * ts_token_mask_words(config->vocabulary));
    output.scored = ts_arena_alloc(arena, max_rows * sizeof(int32_t));
    output.scores = ts_arena_alloc(arena, owned_rows * TS_MAX_TOP_LOGPROBS * sizeof(ts_choice));
    return output;
}

void ts_sampler_set_masks(const ts_sampler *output, const ts_token_masks *masks) {
    ts_device_copy(output->device, output->mask_of_output, masks->of_output, masks->outputs * sizeof(int32_t));
    if (masks->count > 0) {
        ts_device_copy(output->device, output->masks, masks->bits, sizeof(uint32_t) * masks->count * masks->words);
    }
}

static ts_choose_params choose_params(const ts_sampler *output, const ts_batch_builder *stage) {
    ts_range tokens = ts_target_tokens(output->config, output->ranks.rank, output->ranks.count);
    return (ts_choose_params){.choices = output->choices,
                              .logits = output->logits.data,
                              .output_rows = stage->output_rows,
                              .batch = stage->batch,
                              .outputs = stage->size.outputs,
                              .vocabulary = tokens.count,
                              .first_token = tokens.first};
}

/* Fills all_partials. */
static void gather_partials(const ts_sampler *output, ts_choose_params params) {
    params.partials = output->partials;
    ts_op_choose(output->device, &params);
    if (output->ranks.count > 1) {
        ts_collective_all_gather(output->ranks.collective, output->all_partials, output->partials,
                                 params.outputs * sizeof(ts_partial_argmax));
    }
}

void ts_sampler_choose(const ts_sampler *output, const ts_batch_builder *stage) {
    ts_choose_params params = choose_params(output, stage);
    if (output->ranks.count == 1) {
        ts_op_choose(output->device, &params);
    } else {
        gather_partials(output, params);
        ts_op_combine_argmax(output->device, &params, output->all_partials, output->ranks.count);
    }
}

/* A score is an alternative whose token is given, so it has the bits that the same token would have if it were drawn.
 * The choices that this makes, without processors, are replaced afterwards. */
static void score_rows(const ts_sampler *output, int first, ts_draw_params draw, ts_choice *scores) {
    draw.rows.processors = NULL;
    draw.alternatives = scores;
    draw.top_tokens = output->scored + first;
    draw.top_count = 1;
    ts_op_draw(output->device, &draw);
}

/* Fills in the results for the rows in `own`, whose whole logits `draw` has. */
static void draw_rows(const ts_sampler *output, const ts_sampling_builder *processors, const int32_t *history,
                      ts_range own, ts_draw_params draw, ts_choice *scores) {
    const ts_processor_buffers *buffers = &output->processing;
    int vocabulary = output->config->vocabulary;
    ts_process_logits_params apply = ts_built_sampling(processors, own.first, own.count);
    apply.logits = draw.logits;
    apply.history = history;
    draw.adjusted = apply.adjusted = buffers->adjusted;
    draw.cutoffs = apply.cutoffs = buffers->cutoffs;
    if (processors->needs & TS_NEEDS_MASKS) {
        ts_op_mask_logits(output->device, &(ts_mask_logits_params){.masked = apply.adjusted,
                                                                   .logits = draw.logits,
                                                                   .rows = apply.rows,
                                                                   .mask_of_row = output->mask_of_output + own.first,
                                                                   .masks = output->masks});
        apply.logits = apply.adjusted;
    }
    if (processors->needs & TS_NEEDS_PROCESSORS) {
        ts_op_process_logits(output->device, &apply);
    }
    if (processors->needs & TS_NEEDS_ALTERNATIVES) {
        draw.top_tokens = buffers->top_tokens;
        draw.top_count = ts_min(TS_MAX_TOP_LOGPROBS, vocabulary);
        ts_op_top_k(output->device, &(ts_top_k_params){buffers->top_tokens, buffers->top_logprobs, draw.logits,
                                                       own.count, vocabulary, draw.top_count});
    }
    draw.rows = apply.rows;
    draw.partials = output->all_partials + own.first;
    draw.ranks = output->ranks.count;
    draw.partial_step = processors->stage->size.outputs;
    if (processors->needs & TS_NEEDS_SCORES) {
        score_rows(output, own.first, draw, scores);
    }
    ts_op_draw(output->device, &draw);
}

/* Rank r owns `each` rows from first + r * each on, as far as there are any. */
static void draw_owned_rows(const ts_sampler *output, const ts_sampling_builder *processors, const int32_t *history,
                            int first, int each) {
    const ts_processor_buffers *buffers = &output->processing;
    ts_collective *collective = output->ranks.collective;
    int outputs = processors->stage->size.outputs;
    int first_owned = ts_min(first + output->ranks.rank * each, outputs);
    ts_range own = {first_owned, ts_min(each, outputs - first_owned)};
    ts_join_slices_params join = {.out = buffers->whole,
                                  .slices = buffers->adjusted,
                                  .rank_step = each * widest_row(output),
                                  .rows = own.count,
                                  .ranks = output->ranks.count};
    for (int rank = 0; rank < join.ranks; rank++) {
        join.starts[rank + 1] = join.starts[rank] + ts_target_tokens(output->config, rank, join.ranks).count;
    }
    ts_collective_all_to_all(collective, buffers->adjusted, ts_view_from_row(output->logits, first).data,
                             (size_t)each * output->logits.stride * sizeof(float), join.rank_step * sizeof(float));
    ts_op_join_slices(output->device, &join);
    draw_rows(
        output, processors, history, own,
        (ts_draw_params){.choices = buffers->choices, .logits = buffers->whole, .alternatives = buffers->alternatives},
        buffers->scores);
    ts_collective_all_gather(collective, output->choices + first, buffers->choices, each * sizeof(ts_choice));
    if (processors->needs & TS_NEEDS_ALTERNATIVES) {
        ts_collective_all_gather(collective, output->alternatives + (size_t)first * TS_MAX_TOP_LOGPROBS,
                                 buffers->alternatives, (size_t)each * TS_MAX_TOP_LOGPROBS * sizeof(ts_choice));
    }
    if (processors->needs & TS_NEEDS_SCORES) {
        ts_collective_all_gather(collective, output->scores + (size_t)first * TS_MAX_TOP_LOGPROBS, buffers->scores,
                                 (size_t)each * TS_MAX_TOP_LOGPROBS * sizeof(ts_choice));
    }
}

void ts_sampler_choose_processed(const ts_sampler *output, const ts_sampling_builder *processors,
                                 const int32_t *history) {
    int outputs = processors->stage->size.outputs;
    int ranks = output->ranks.count;
    gather_partials(output, choose_params(output, processors->stage));
    for (int first = 0; first < outputs; first += ranks * output->processing.rows) {
        int each = ts_min(output->processing.rows, ts_ceil_div(outputs - first, ranks));
        if (ranks > 1) {
            draw_owned_rows(output, processors, history, first, each);
        } else {
            draw_rows(output, processors, history, (ts_range){first, each},
                      (ts_draw_params){.choices = output->choices + first,
                                       .logits = ts_view_from_row(output->logits, first).data,
                                       .alternatives = output->alternatives + (size_t)first * TS_MAX_TOP_LOGPROBS},
                      output->scores + (size_t)first * TS_MAX_TOP_LOGPROBS);
        }
    }
}

/* At most GATHERED_ROWS rows. */
static void gather_rows(const ts_sampler *output, int first_row, int rows, float *out) {
    size_t part = rows * widest_row(output);
    ts_collective_all_gather(output->ranks.collective, output->gathered,
                             ts_view_from_row(output->logits, first_row).data, part * sizeof(float));
    for (int rank = 0; out != NULL && rank < output->ranks.count; rank++) {
        ts_range tokens = ts_target_tokens(output->config, rank, output->ranks.count);
        for (size_t row = 0; row < (size_t)rows; row++) {
            ts_device_copy(output->device, out + row * output->config->vocabulary + tokens.first,
                           output->gathered + rank * part + row * tokens.count, tokens.count * sizeof(float));
        }
    }
}

ts_status ts_sampler_read_logits(const ts_sampler *output, int first_row, int rows, float *out) {
    size_t vocabulary = output->config->vocabulary;
    if (output->ranks.count == 1 && out != NULL) {
        ts_device_copy(output->device, out, ts_view_from_row(output->logits, first_row).data,
                       rows * vocabulary * sizeof *out);
    }
    for (int done = 0; output->ranks.count > 1 && done < rows; done += GATHERED_ROWS) {
        gather_rows(output, first_row + done, ts_min(GATHERED_ROWS, rows - done),
                    out != NULL ? out + done * vocabulary : NULL);
    }
    return ts_device_sync(output->device);
}
