#include "drafter_svc/drafters/dflash/markov.h"

#include "common/decoder/residual.h"
#include "drafter_svc/drafters/loading.h"

ts_markov_head ts_markov_head_load(ts_loader *loader, const ts_dflash_config *config, int draft_vocabulary) {
    ts_markov_head head = {.factors.tokens = {0, config->vocabulary}, .depths = config->depths};
    ts_loader_scope(loader, "markov_head.");
    ts_weight table = ts_find_weight(loader, "markov_w1", config->vocabulary, config->markov_rank);
    head.factors.embedding = ts_load_table(loader, &table);
    int rows = config->draft_vocabulary > 0 ? config->draft_vocabulary : config->vocabulary;
    ts_weight second = ts_find_weight(loader, "markov_w2", rows, config->markov_rank);
    second = ts_weight_rows(second, (ts_range){0, draft_vocabulary});
    head.factors.head = ts_load_sensitive_matrix(loader, &second);
    ts_loader_scope(loader, "%s", "");
    return head;
}

void ts_markov_head_allocate(ts_markov_head *head, ts_arena *arena, const ts_candidates *candidates, int fixed_width) {
    const ts_model_limits *limits = &candidates->stage.limits;
    head->slot_logits = ts_arena_view(arena, TS_F32, limits->max_rows, candidates->vocabulary.size);
    head->low_rank = ts_arena_view(arena, limits->dtype, TS_MAX_BEAM_ROWS, head->factors.embedding.stride);
    head->beam = ts_beam_create(arena, candidates, fixed_width, false);
}

/* The two terms lie one after the other in the candidates' logits, and their sum replaces the first. */
static void score_frontier(const ts_markov_head *head, int slot) {
    const ts_candidates *candidates = head->beam.candidates;
    ts_device *device = candidates->stage.device;
    ts_batch batch = ts_beam_batch(&head->beam);
    int vocabulary = candidates->vocabulary.size;
    ts_view by_tree = ts_view_from_row(head->slot_logits, slot);
    by_tree.stride *= head->depths;
    ts_view terms = {candidates->logits.data, TS_F32, batch.row_count * vocabulary};
    ts_op_embed(device, &(ts_embed_params){.out = candidates->logits,
                                           .table = by_tree,
                                           .tokens = head->beam.growth.frontier.trees,
                                           .rows = batch.row_count,
                                           .width = vocabulary});
    ts_embedding_lookup(device, &head->factors, &batch, head->low_rank);
    ts_project(device, ts_view_from_row(candidates->logits, batch.row_count), head->low_rank, head->factors.head,
               batch.row_count);
    ts_op_add_rows(device, &(ts_add_rows_params){terms, terms, 2, terms.stride, TS_F32});
}

void ts_markov_head_grow(const ts_markov_head *head) {
    ts_beam_grow(&head->beam, TS_GROW_FROM_NOTHING, 1, false);
    for (int slot = 0; slot < head->depths && slot + 1 < head->beam.growth.trees.room; slot++) {
        score_frontier(head, slot);
        ts_beam_grow(&head->beam, TS_GROW_FROM_FRONTIER, 1, false);
    }
}
