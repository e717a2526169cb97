/* Every operation that a model runs, on any device.
 *
 * Pointers are to device memory. Views are TS_F32 or TS_BF16 unless a field says otherwise, and all arithmetic is
 * float32. Operations queue on the device (device.h) and never allocate or wait.
 *
 * The exactness rule binds every implementation: the bits of a row's result depend on that row and on the values of
 * the keys it sees, never on the other rows, their number, or where pages lie. */
#ifndef TS_KERNELS_OPS_H
#define TS_KERNELS_OPS_H

#include "kernels/batch.h"
#include "kernels/matrix.h"

#ifdef __cplusplus
extern "C" {
#endif

/* The weights that the next operations will read, in order, and then NULL. An operation that leaves a GPU's memory idle
 * may fetch them into L2 meanwhile: see ts_device_set_prefetch. */
enum {
    TS_MAX_UPCOMING = 3
};
typedef struct ts_upcoming {
    const ts_matrix *matrices[TS_MAX_UPCOMING];
} ts_upcoming;

/* ---- Rows ---- */

/* Fills batch->rows and batch->mask from the spans and parents. */
void ts_op_layout(ts_device *device, const ts_batch *batch);

typedef struct ts_embed_params {
    ts_view out;   /* [rows, width] */
    ts_view table; /* [vocabulary, width], of any floating-point type */
    const int32_t *tokens;
    int rows, width;
    /* If `table_rows` is not 0, the table holds only that many tokens, from `first_token` on. Others give zeros. */
    int first_token, table_rows;
} ts_embed_params;
void ts_op_embed(ts_device *device, const ts_embed_params *params);

/* RMSNorm, after an optional residual addition. */
typedef struct ts_norm_params {
    ts_view out;         /* [rows, width] */
    ts_view in;          /* [rows, width] */
    const float *addend; /* [rows, width] or NULL; first added to `in`, in place, which must then be TS_F32 */
    ts_view copy;        /* unless its data is NULL, receives the rows as they are just before the norm */
    const float *weight; /* [width] */
    float epsilon;
    int rows, width;
} ts_norm_params;
void ts_op_norm(ts_device *device, const ts_norm_params *params);

/* out = the sum, in order, of the rows of `in`, rounded to `precision`. No rows give zeros. */
typedef struct ts_add_rows_params {
    ts_view out; /* [width] */
    ts_view in;  /* [rows, width] */
    int rows, width;
    ts_dtype precision;
} ts_add_rows_params;
void ts_op_add_rows(ts_device *device, const ts_add_rows_params *params);

/* Multiplies each value by the sigmoid of its gate, in place. Head h's gates start at column h * gate_step. */
typedef struct ts_gate_params {
    ts_view values; /* [rows, heads * width] */
    ts_view gates;
    int rows, heads, width;
    int gate_step;
    bool is_per_head; /* One gate serves all of a head's values. */
} ts_gate_params;
void ts_op_gate(ts_device *device, const ts_gate_params *params);

/* A causal convolution along each span's own rows, which must be a chain, with a kernel that differs from row to row.
 * Tap t multiplies the row t places back by its base weight plus the row's offset for that group of columns. Padding
 * rows get zeros. */
typedef struct ts_convolve_params {
    ts_view out, in;   /* [row_count, width]; they may not overlap */
    const float *base; /* [taps, width] */
    ts_view offsets;   /* [row_count, taps * width / group] */
    ts_batch batch;    /* after ts_op_layout */
    int width, taps, group;
} ts_convolve_params;
void ts_op_convolve(ts_device *device, const ts_convolve_params *params);

/* ---- GEMMs ---- */

/* out[r] = W in[r]. Member m of a stack reads from column m * in_step and writes from column m * out_step. */
typedef struct ts_matmul_params {
    ts_view out;
    ts_view in; /* of the matrix's activation type */
    const ts_matrix *matrix;
    const int32_t *in_rows; /* [rows] or NULL: which row of `in` each row of `out` is made from */
    int rows;
    int in_step, out_step;
    /* It neither reads what the operation before it writes, nor writes what that one uses, so both may run at once. */
    bool beside_previous;
} ts_matmul_params;
void ts_op_matmul(ts_device *device, const ts_matmul_params *params);
/* Two GEMMs, neither of which uses what the other writes. A GPU runs small ones in one launch. */
void ts_op_matmul_pair(ts_device *device, const ts_matmul_params pair[2]);

enum {
    TS_MAX_EXPERTS = 1024,
    TS_MAX_EXPERTS_PER_ROW = 32
};

/* Which experts each row goes to. A "pick" is one (row, expert) pair, with index row * top_k + j. */
typedef struct ts_routing {
    int rows, expert_count, top_k;
    int32_t *experts; /* [rows, top_k], best first, the lower id on a tie; -1 for padding rows */
    float *weights;   /* [rows, top_k] */
    int32_t *plan;    /* ts_routing_plan_bytes: the picks grouped by expert, in the device's own format */
} ts_routing;
size_t ts_routing_plan_bytes(int max_rows, int expert_count, int top_k);

/* Sigmoid routing: picks by score + bias, within the best groups; weights by score alone. Softmax routing:
 * picks by logit, in one group and with no bias; weights by probability. */
typedef struct ts_route_params {
    ts_routing routing;
    const float *logits;    /* [rows, expert_count] */
    const float *bias;      /* [expert_count]; not read with `softmax` */
    const ts_row *row_info; /* [rows], or NULL if no row is padding */
    int groups, kept_groups;
    bool normalize;
    float scale;
    bool softmax;
} ts_route_params;
void ts_op_route(ts_device *device, const ts_route_params *params);

/* out[pick] = W[its expert] in[its row], or in[pick] with `in_by_pick`. */
typedef struct ts_expert_matmul_params {
    ts_view out; /* [rows * top_k, outputs] */
    ts_view in;
    const ts_matrix *matrix;
    ts_routing routing;
    bool in_by_pick;
} ts_expert_matmul_params;
void ts_op_expert_matmul(ts_device *device, const ts_expert_matmul_params *params);

/* out[r] = the weighted sum of its picks in order, plus what `out` held if `accumulate`. */
typedef struct ts_mix_experts_params {
    float *out;    /* [rows, width] */
    ts_view picks; /* [rows * top_k, width] */
    ts_routing routing;
    int width;
    bool accumulate;
} ts_mix_experts_params;
void ts_op_mix_experts(ts_device *device, const ts_mix_experts_params *params);

/* ---- Attention ---- */

typedef struct ts_rope {
    const float *frequencies; /* [width / 2], radians a position */
    float amplitude;          /* multiplies cos and sin */
    bool interleaved;         /* pairs (2i, 2i + 1); otherwise NeoX's (i, i + width / 2) */
} ts_rope;

/* Llama 4's attention temperature: queries grow by 1 + strength * ln(1 + floor(position / period)). */
typedef struct ts_position_gain {
    float strength;
    int period; /* 0 means no gain */
} ts_position_gain;

/* Some heads of a projection, on their way to a query buffer or the cache. */
typedef struct ts_head_group {
    ts_view out, in;
    int heads, width;
    int in_step, out_step; /* columns from one head to the next */
    const float *norm;     /* [width] or NULL: RMSNorm over each head, first */
    bool rotate;           /* then RoPE, by the row's position */
    bool to_cache;         /* `out` is a layer of the cache, and the row goes to its slot */
    const float *bias;     /* [heads, width] or NULL: added first, in a group that has no norm */
    ts_position_gain gain; /* applied before RoPE */
} ts_head_group;

typedef struct ts_rope_store_params {
    ts_head_group groups[3];
    int group_count;
    ts_rope rope;
    float epsilon;
    const ts_row *row_info; /* padding rows are skipped */
    int rows;
} ts_rope_store_params;
void ts_op_rope_store(ts_device *device, const ts_rope_store_params *params);

enum {
    TS_MAX_HEAD_WIDTH = 2048
};

/* A cache row holds, for each KV head, value_offset + value_width elements or key_width, whichever is more: the key
 * from 0 and the value from value_offset. Absorbed MLA is one KV head with key 576, value 512 and offset 0. */
typedef struct ts_attention_shape {
    int heads, kv_heads;
    int key_width, value_width, value_offset;
} ts_attention_shape;

/* One layer of an FP8 cache, whose rows math/fp8_rows.h describes. */
typedef struct ts_fp8_layer {
    ts_view rows; /* [slots, ts_fp8_row_bytes], of TS_F8_E4M3 */
    int width;
    int coded; /* The columns from this one on are stored as BF16. */
} ts_fp8_layer;

/* Softmax attention of each row over its sequence's prefix, its ancestors and itself, all read from the cache. The
 * prefix must have been written before the batch's ts_op_layout. */
typedef struct ts_attention_params {
    ts_view out;   /* [row_count, heads * value_width]; padding rows are not written */
    ts_view query; /* [row_count, heads * key_width] */
    ts_view cache; /* [slots, ...]: one layer. All three views have one type. */
    ts_attention_shape shape;
    ts_batch batch; /* after ts_op_layout */
    float scale;
    bool bidirectional; /* rows of a chain also see the later rows of their span */
    int window;         /* if not 0, only keys fewer than this many positions away are seen */
    void *scratch;      /* ts_attention_scratch_bytes, for at least this many rows */
    size_t scratch_bytes;
    int first_row; /* Earlier rows of the batch are left out, and `out` and `query` begin with this one. */
    ts_upcoming upcoming;
    /* If this has rows, it is the cache, and `cache` is working memory in which only the batch's own rows are written.
     * The result is that of ts_op_sync_fp8 and then attention, but earlier keys need not pass through `cache`. */
    ts_fp8_layer fp8;
} ts_attention_params;
size_t ts_attention_scratch_bytes(const ts_device *device, const ts_attention_shape *shape, int max_rows);
void ts_op_attention(ts_device *device, const ts_attention_params *params);

/* The batch's own rows, which `working` holds, are stored in the layer and take its rounding. The earlier keys that
 * they see are expanded from it. So a key has one value, however it came to be there. */
typedef struct ts_sync_fp8_params {
    ts_view working; /* [slots, width] */
    ts_fp8_layer layer;
    ts_batch batch;
    int first_row, window; /* as in ts_attention_params */
} ts_sync_fp8_params;
void ts_op_sync_fp8(ts_device *device, const ts_sync_fp8_params *params);

/* ---- Trees ---- */

/* The k best tokens of each row, best first and the lower id on a tie, with their log-softmax. A row that holds NaN
 * gives log-probabilities that are not finite. */
typedef struct ts_top_k_params {
    int32_t *tokens;     /* [rows, k] */
    float *logprobs;     /* [rows, k] */
    const float *logits; /* [rows, vocabulary] */
    int rows, vocabulary;
    int k; /* at most the vocabulary, and less than TS_MAX_TREE_NODES */
} ts_top_k_params;
void ts_op_top_k(ts_device *device, const ts_top_k_params *params);

/* DDTree's best-first build; docs/speculation.md gives the order and its ties. A depth's candidates end at the first
 * whose log-probability is not finite. On entry spans[t].rows is the most nodes that tree t may have, root included,
 * and tokens[first_row] is its root; on exit `rows` and `outputs` are the number built. The arrays are then a batch's.
 */
typedef struct ts_build_tree_params {
    ts_span *spans; /* [trees] */
    int32_t *tokens;
    int32_t *parents;
    double *scores;                  /* by row, as the two above: the sum of log-probabilities from the root */
    const int32_t *candidate_tokens; /* [trees, depths, k], from ts_op_top_k */
    const float *candidate_logprobs;
    int trees, depths, k;
} ts_build_tree_params;
void ts_op_build_tree(ts_device *device, const ts_build_tree_params *params);

/* How well each candidate follows each one of the depth before, by a bilinear form that depends on the depth's state:
 * the sum of predecessors[parent] * states[depth] * successors[child]. At the first depth every parent is the root. */
typedef struct ts_score_edges_params {
    float *scores;                    /* [trees, depths, k parents, k children] */
    const int32_t *candidate_tokens;  /* [trees, depths, k] */
    ts_view states;                   /* [trees * depths, rank] */
    ts_view predecessors, successors; /* [vocabulary, rank], of any floating-point type */
    ts_batch batch;                   /* Each tree's root is the first token of its span. */
    int trees, depths, k, rank;
    int vocabulary; /* A token beyond it scores 0. */
} ts_score_edges_params;
void ts_op_score_edges(ts_device *device, const ts_score_edges_params *params);

enum {
    TS_MAX_FRONTIER = 16
};

/* Trees that grow a level at a time, each best first. They may lie in memory from ts_arena_alloc_host. */
typedef struct ts_growing_trees {
    const int32_t *most_nodes; /* [count], root included, and at most `room` */
    int32_t *tokens;           /* [count, room]; the caller gives each root */
    int32_t *parents;          /* [count, room] */
    double *scores;            /* [count, room]: the sum of log-probabilities from the root, or -inf past the end */
    int32_t *frontier;         /* [count, width]: the node that each row of the frontier holds, or -1 */
    int room;
} ts_growing_trees;

/* The nodes whose children are wanted next, as a batch that needs no ts_op_layout. Each tree has `width` rows, of which
 * the last may be padding. */
typedef struct ts_frontier {
    ts_span *spans;
    ts_row *rows;
    int32_t *tokens;
    int32_t *parent_rows; /* by row: its parent's, in the batch before */
    int32_t *trees;       /* by row: its tree */
    uint32_t *mask;       /* NULL if the rows attend to nothing; they then have no slots either */
    int32_t *ancestry;    /* [count, TS_MAX_TREE_NODES], for the operation's own use */
} ts_frontier;

/* Which rows the candidates follow. The first two start the trees. */
typedef enum ts_growth_source {
    TS_GROW_FROM_NOTHING, /* The root, which is the first row of the origin's span, becomes the frontier. */
    TS_GROW_FROM_CHAIN,   /* the root, which is the last row of the origin's span */
    TS_GROW_FROM_FRONTIER,
} ts_growth_source;

/* Beam search, for a drafter whose distribution depends on the parent. Each tree keeps the best of its nodes and the
 * candidates, the shallower on a tie. The best `width` candidates that could still have a child in it become the
 * frontier. A candidate whose log-probability is not finite is passed over. */
typedef struct ts_grow_trees_params {
    ts_growing_trees trees;
    ts_frontier frontier;
    ts_batch origin; /* It has a span for each tree, and lists pages for all the nodes that will be in a frontier. */
    ts_growth_source from;
    const int32_t *candidate_tokens; /* [count, the rows that they follow, k], from ts_op_top_k */
    const float *candidate_logprobs;
    const int32_t *token_of_id; /* or NULL; it turns those into the trees' tokens */
    int count, width, k;        /* The last two are at most TS_MAX_FRONTIER. */
} ts_grow_trees_params;
void ts_op_grow_trees(ts_device *device, const ts_grow_trees_params *params);

/* What one slice of the vocabulary contributes to a choice. */
typedef struct ts_partial_argmax {
    int32_t token; /* the slice's own choice */
    float logit;
    float highest, total; /* of the slice's logits, and of exp(logit - highest) */
} ts_partial_argmax;

/* Chooses the token after each row that has logits: the argmax, lower id first, of the logits, or at a temperature of
 * logits / temperature + Gumbel noise keyed by (seed, the chosen token's position, token id); see noise.h. */
typedef struct ts_choose_params {
    ts_choice *choices;         /* [outputs] */
    const float *logits;        /* [outputs, vocabulary] */
    const int32_t *output_rows; /* [outputs]: the row of the batch that each belongs to */
    ts_batch batch;
    int outputs, vocabulary;
    /* [outputs] or NULL. With it the logits are a slice of the vocabulary, and partials are written instead of choices.
     */
    ts_partial_argmax *partials;
    int first_token;
} ts_choose_params;
void ts_op_choose(ts_device *device, const ts_choose_params *params);
/* Makes params->choices from the partials of all the slices: [ranks, outputs]. */
void ts_op_combine_argmax(ts_device *device, const ts_choose_params *params, const ts_partial_argmax *partials,
                          int ranks);

/* Walks each tree from its root to the child that holds the chosen token, for as long as there is one. A chain is
 * accepted whole, with token -1 after its rows that have no logits. Needs no ts_op_layout. */
typedef struct ts_accept_params {
    ts_paths paths;
    const ts_choice *choices;
    ts_batch batch;
    int32_t *history; /* [slots] or NULL: gets each accepted token, at the slot where compaction leaves its row */
} ts_accept_params;
void ts_op_accept(ts_device *device, const ts_accept_params *params);

/* In every layer, moves step i of each accepted path to index prefix + i of its sequence. */
typedef struct ts_compact_params {
    ts_view cache; /* [layers * slots, stride] */
    int layers, slots;
    ts_paths paths;
    ts_batch batch;
} ts_compact_params;
void ts_op_compact(ts_device *device, const ts_compact_params *params);

/* out[first_row + i] = in[first_row + node of step i], for each accepted path. The views have one type. */
typedef struct ts_gather_paths_params {
    ts_view out, in;
    int width;
    ts_paths paths;
    ts_batch batch;
} ts_gather_paths_params;
void ts_op_gather_paths(ts_device *device, const ts_gather_paths_params *params);

#ifdef __cplusplus
}
#endif
#endif
