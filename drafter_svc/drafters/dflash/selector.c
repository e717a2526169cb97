#include "drafter_svc/drafters/dflash/selector.h"

#include "drafter_svc/drafters/loading.h"
#include "kernels/base/arithmetic.h"

#include <math.h>

static ts_view load_codebook(ts_loader *loader, const char *name, const ts_dflash_config *config) {
    ts_weight table = ts_find_table(loader, name, config->vocabulary, config->selector_rank);
    return ts_load_table(loader, &table);
}

ts_selector ts_selector_load(ts_loader *loader, const ts_dflash_config *config) {
    ts_selector selector = {.edges = {.depths = config->depths,
                                      .k = config->selector_k,
                                      .rank = config->selector_rank,
                                      .vocabulary = config->vocabulary}};
    ts_loader_scope(loader, "candidate_selector.");
    selector.edges.predecessors = load_codebook(loader, "predecessor_codebook", config);
    selector.edges.successors = load_codebook(loader, "successor_codebook", config);
    ts_weight projection = ts_find_weight(loader, "hidden_projection", config->selector_rank, config->decoder.hidden);
    selector.projection = ts_load_sensitive_matrix(loader, &projection);
    ts_loader_scope(loader, "%s", "");
    return selector;
}

void ts_selector_allocate(ts_selector *selector, ts_arena *arena, const ts_candidates *candidates) {
    ts_score_edges_params *edges = &selector->edges;
    edges->k = ts_min(edges->k, candidates->vocabulary.size);
    size_t sequences = candidates->stage.limits.max_sequences;
    size_t count = sequences * edges->depths * edges->k;
    selector->candidates = candidates;
    edges->candidate_tokens = candidates->tokens;
    edges->states = ts_arena_view(arena, TS_F32, sequences * edges->depths, edges->rank);
    edges->scores = ts_arena_alloc(arena, count * edges->k * sizeof *edges->scores);
    selector->tokens = ts_arena_alloc_host(arena, count * sizeof *selector->tokens);
    selector->logprobs = ts_arena_alloc_host(arena, count * sizeof *selector->logprobs);
    selector->scores = ts_arena_alloc_host(arena, count * edges->k * sizeof *selector->scores);
    selector->trees = ts_arena_alloc_record(arena, sequences * sizeof *selector->trees);
}

void ts_selector_score(const ts_selector *selector, ts_view normed, int trees) {
    const ts_candidates *candidates = selector->candidates;
    ts_device *device = candidates->stage.device;
    ts_score_edges_params edges = selector->edges;
    edges.batch = candidates->stage.batch;
    edges.trees = trees;
    ts_op_matmul(device, &(ts_matmul_params){edges.states, normed, selector->projection, candidates->stage.output_rows,
                                             .rows = trees * edges.depths});
    ts_op_score_edges(device, &edges);
    size_t count = (size_t)trees * edges.depths * edges.k;
    ts_device_copy(device, selector->tokens, candidates->tokens, count * sizeof *selector->tokens);
    ts_device_copy(device, selector->logprobs, candidates->logprobs, count * sizeof *selector->logprobs);
    ts_device_copy(device, selector->scores, edges.scores, count * edges.k * sizeof *selector->scores);
}

/* A node of the tree, and the best of its children that is not yet in it. */
typedef struct parent {
    int slot;            /* that its children come from, counted through all the trees */
    const float *edges;  /* [k]; NULL at the last depth */
    double shift;        /* makes a child's log-probability of its plain one plus its edge */
    uint64_t taken;      /* by rank */
    int next;            /* a rank */
    double next_logprob; /* -inf if there is none */
} parent;

static void find_next_child(const ts_selector *selector, parent *node) {
    int k = selector->edges.k;
    node->next_logprob = -INFINITY;
    for (int rank = 0; node->edges != NULL && rank < k; rank++) {
        double logprob = (double)selector->logprobs[node->slot * k + rank] + node->edges[rank] + node->shift;
        if ((node->taken >> rank & 1) == 0 && isfinite(logprob) && logprob > node->next_logprob) {
            node->next = rank;
            node->next_logprob = logprob;
        }
    }
}

/* The selector shares out only the probability that the slot gives its candidates, or `auto` would expect too much. */
static parent open_node(const ts_selector *selector, int slot, int rank, bool has_children) {
    int k = selector->edges.k;
    parent node = {.slot = slot, .next_logprob = -INFINITY};
    if (!has_children) {
        return node;
    }
    const float *plain = selector->logprobs + (size_t)slot * k;
    node.edges = selector->scores + ((size_t)slot * k + rank) * k;
    float highest = -INFINITY;
    for (int child = 0; child < k; child++) {
        highest = fmaxf(highest, plain[child] + node.edges[child]);
    }
    float mass = 0;
    float total = 0;
    for (int child = 0; child < k; child++) {
        mass += expf(plain[child]);
        total += expf(plain[child] + node.edges[child] - highest);
    }
    node.shift = (double)logf(mass / total) - highest;
    find_next_child(selector, &node);
    return node;
}

ts_draft_tree ts_selector_tree(const ts_selector *selector, int index, int32_t root, int budget) {
    int depths = selector->edges.depths;
    ts_tree_room *tree = &selector->trees[index];
    parent nodes[TS_MAX_TREE_NODES];
    nodes[0] = open_node(selector, index * depths, 0, true);
    tree->tokens[0] = root;
    tree->parents[0] = -1;
    tree->scores[0] = 0;
    int count = 1;
    for (; count <= budget; count++) {
        int best = -1;
        double best_score = -INFINITY;
        for (int node = 0; node < count; node++) {
            double score = tree->scores[node] + fmin(nodes[node].next_logprob, 0);
            best = score > best_score ? node : best;
            best_score = fmax(best_score, score);
        }
        if (best < 0) {
            break;
        }
        parent *above = &nodes[best];
        tree->tokens[count] = selector->tokens[above->slot * selector->edges.k + above->next];
        tree->parents[count] = best;
        tree->scores[count] = best_score;
        nodes[count] = open_node(selector, above->slot + 1, above->next, (above->slot + 1) % depths != 0);
        above->taken |= UINT64_C(1) << above->next;
        find_next_child(selector, above);
    }
    return (ts_draft_tree){count, tree->tokens, tree->parents, tree->scores};
}
