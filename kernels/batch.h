/* How kernels see a batch: the new rows of many sequences, each after its own prefix in a paged cache. */
#ifndef TS_KERNELS_BATCH_H
#define TS_KERNELS_BATCH_H

#include <stdint.h>

enum {
    TS_PAGE_TOKENS = 64,
    TS_MAX_TREE_NODES = 1024, /* root included */
    TS_MASK_WORDS = TS_MAX_TREE_NODES / 32,
};

/* One sequence's rows. Row i of the span is stored at index prefix + i of the sequence's cache. Spans lie in row order
 * and do not overlap; one with no rows is padding, as is any row that no span covers. */
typedef struct ts_span {
    int32_t first_row;
    int32_t rows;
    int32_t prefix;     /* committed tokens before these rows */
    int32_t first_page; /* where the sequence's pages start in ts_batch.pages */
    int32_t is_tree;    /* 1: ts_batch.parents says what each row follows; 0: each follows the one before */
    /* The span's last `outputs` rows have logits, from row `first_output` of the logits on. A tree has them all. */
    int32_t first_output;
    int32_t outputs;
    float temperature; /* 0 is greedy */
    uint64_t seed;
    /* Of a tree that ts_op_grow_trees lays out a level at a time: the nodes that are in the cache already. Row i is
     * then node earlier_nodes + i. */
    int32_t earlier_nodes;
} ts_span;

/* Where a row stands; written by ts_op_layout. */
typedef struct ts_row {
    int32_t span;     /* -1 for padding */
    int32_t position; /* prefix + depth */
    int32_t slot;     /* page * TS_PAGE_TOKENS + offset: the row's place in each layer of the cache */
} ts_row;

/* The arrays are in device memory. The counts may be upper bounds, so that one CUDA graph serves many batches. */
typedef struct ts_batch {
    int row_count;
    int span_count;
    int max_context; /* at least prefix + rows of every span */
    const ts_span *spans;
    const int32_t *pages;
    const int32_t *tokens;  /* [row_count] */
    const int32_t *parents; /* [row_count]; in a tree, an earlier index within the span, and -1 for row 0 */
    ts_row *rows;           /* [row_count] */
    /* [row_count, TS_MASK_WORDS], for rows of trees: bit j % 32 of word j / 32 is set if node j of the span is the
     * row itself or one of its ancestors. */
    uint32_t *mask;
    /* The rows from the first chain's start to the last one's end. This only guides how work is scheduled, so it may be
     * left 0. */
    int first_chain_row, chain_rows;
} ts_batch;

/* Extends `chain_rows` over the span, if it is a chain. Spans must come in order. */
static inline void ts_batch_note_chain(ts_batch *batch, const ts_span *span) {
    if (!span->is_tree && span->rows > 0) {
        batch->first_chain_row = batch->chain_rows > 0 ? batch->first_chain_row : span->first_row;
        batch->chain_rows = span->first_row + span->rows - batch->first_chain_row;
    }
}

/* The target's choice of the token that follows a row. */
typedef struct ts_choice {
    int32_t token; /* -1 if the logits held NaN or no finite maximum */
    float logprob; /* under the logits as they are, before temperature */
} ts_choice;

/* One step of an accepted path. */
typedef struct ts_accepted {
    int32_t node; /* index within the span */
    ts_choice next;
} ts_accepted;

/* Each span's accepted path, in device memory. */
typedef struct ts_paths {
    int32_t *lengths;   /* [span_count], root included */
    ts_accepted *steps; /* [row_count]; a span's path starts at its first row */
} ts_paths;

#endif
