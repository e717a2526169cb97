#include "verifier_svc/output.h"

enum {
    GATHERED_ROWS = 32
};

/* Ranks must exchange equal lengths, so all make room for rows as wide as rank 0's. */
static size_t widest_row(const ts_output *output) {
    return ts_target_tokens(output->config, 0, output->ranks.count).count;
}

ts_output ts_output_create(ts_device *device, ts_arena *arena, const ts_target_config *config, int max_rows,
                           ts_ranks ranks) {
    ts_output output = {.device = device, .config = config, .ranks = ranks};
    output.logits = ts_arena_view(arena, TS_F32, max_rows, (int)widest_row(&output));
    output.logits.stride = ts_target_tokens(config, ranks.rank, ranks.count).count;
    output.choices = ts_arena_alloc(arena, max_rows * sizeof(ts_choice));
    if (ranks.count > 1) {
        output.votes = ts_arena_alloc(arena, max_rows * sizeof(ts_vote));
        output.all_votes = ts_arena_alloc(arena, (size_t)ranks.count * max_rows * sizeof(ts_vote));
        output.gathered = ts_arena_alloc(arena, widest_row(&output) * ranks.count * GATHERED_ROWS * sizeof(float));
    }
    return output;
}

void ts_output_choose(const ts_output *output, const ts_stage *stage) {
    ts_range tokens = ts_target_tokens(output->config, output->ranks.rank, output->ranks.count);
    ts_choose_params params = {.choices = output->choices,
                               .logits = output->logits.data,
                               .output_rows = stage->output_rows,
                               .batch = stage->batch,
                               .outputs = stage->size.outputs,
                               .vocabulary = tokens.count,
                               .votes = output->votes,
                               .first_token = tokens.first};
    ts_op_choose(output->device, &params);
    if (output->ranks.count > 1) {
        ts_collective_gather(output->ranks.collective, output->all_votes, output->votes,
                             params.outputs * sizeof(ts_vote));
        ts_op_count_votes(output->device, &params, output->all_votes, output->ranks.count);
    }
}

/* At most GATHERED_ROWS rows. */
static void gather_rows(const ts_output *output, int first_row, int rows, float *out) {
    size_t part = rows * widest_row(output);
    ts_collective_gather(output->ranks.collective, output->gathered, ts_view_from_row(output->logits, first_row).data,
                         part * sizeof(float));
    for (int rank = 0; out != NULL && rank < output->ranks.count; rank++) {
        ts_range tokens = ts_target_tokens(output->config, rank, output->ranks.count);
        for (size_t row = 0; row < (size_t)rows; row++) {
            ts_device_copy(output->device, out + row * output->config->vocabulary + tokens.first,
                           output->gathered + rank * part + row * tokens.count, tokens.count * sizeof(float));
        }
    }
}

ts_status ts_output_read_logits(const ts_output *output, int first_row, int rows, float *out) {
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
