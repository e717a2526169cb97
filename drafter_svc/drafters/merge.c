#include "drafter_svc/drafters/merge.h"

#include "drafter_svc/drafters/loose_tree.h"
#include "drafter_svc/drafters/registry.h"
#include "kernels/base/arithmetic.h"

#include <math.h>
#include <stdlib.h>

/* Edges are sorted by the two claims. The model's has two classes more: it passed the token over, or it has no opinion
 * as the parent is a leaf of its tree or beyond it. */
static const double MODEL_BOUNDS[] = {0.1, 0.3, 0.6};
static const double LOOKUP_BOUNDS[] = {0.15, 0.3, 0.5, 0.7, 0.85, 0.95};
enum {
    MODEL_BOUND_COUNT = sizeof MODEL_BOUNDS / sizeof *MODEL_BOUNDS,
    LOOKUP_BOUND_COUNT = sizeof LOOKUP_BOUNDS / sizeof *LOOKUP_BOUNDS,
    PASSED_OVER = MODEL_BOUND_COUNT + 1,
    NO_OPINION,
    MODEL_CLASSES,
};

static const double PRIOR = 2;    /* the edges, each right and wrong, that a claim weighs */
static const double MEMORY = 400; /* edges */
static const double HIGHEST_CHANCE = 0.995;

/* What became of the recent edges of one class. */
typedef struct record {
    double edges, claimed, right;
} record;

struct ts_merger {
    ts_drafter *lookup;
    record records[2][MODEL_CLASSES][LOOKUP_BOUND_COUNT + 1]; /* for greedy requests, and for sampled ones */
    ts_loose_tree tree;
    /* By node of `tree`. */
    struct {
        double chance;                   /* of its edge, given its parent */
        double copied_claim, copied_sum; /* of its children that lookup offers: by the model, and as corrected */
        bool is_copied;
    } edges[TS_MAX_LOOSE_NODES];
    ts_tree_room rooms[TS_DRAFT_CALL_SEQUENCES];
};

/* One of lookup's edges. */
typedef struct offer {
    int32_t token, parent;
    double claim; /* of the two together, before it is corrected */
    record *record;
} offer;

struct ts_merged_seq {
    ts_draft_seq *lookup;
    int length; /* of the text, when the offers were made */
    int count;
    offer offers[1 + TS_MAX_COPIED_NODES]; /* as the nodes of lookup's tree */
};

ts_status ts_merger_create(ts_merger **out) {
    *out = calloc(1, sizeof **out);
    const ts_drafter_setup setup = {.word = "lookup"};
    return *out != NULL ? ts_drafter_for(&setup)->create(&setup, &(*out)->lookup)
                        : TS_FAIL(TS_EXHAUSTED, "out of host memory");
}

void ts_merger_destroy(ts_merger *merger) {
    if (merger != NULL && merger->lookup != NULL) {
        merger->lookup->kind->destroy(merger->lookup);
    }
    free(merger);
}

ts_merged_seq *ts_merger_open(ts_merger *merger, const ts_draft_seq *form) {
    ts_merged_seq *seq = calloc(1, sizeof *seq);
    if (seq != NULL && merger->lookup->kind->open(merger->lookup, form, 0, &seq->lookup, &(int){0}) != TS_OK) {
        free(seq);
        return NULL;
    }
    return seq;
}

void ts_merger_close(ts_merger *merger, ts_merged_seq *seq) {
    if (seq != NULL) {
        merger->lookup->kind->close(merger->lookup, seq->lookup);
        free(seq);
    }
}

/* The text shows how each edge fared whose parent it reached, whether or not that was sent. */
static void learn(ts_merged_seq *seq) {
    const int32_t *text = seq->lookup->text->data;
    int length = ts_draft_seq_length(seq->lookup);
    int positions[1 + TS_MAX_COPIED_NODES] = {seq->length}; /* of the token after each node, if that was reached */
    for (int node = 1; node < seq->count; node++) {
        const offer *edge = &seq->offers[node];
        int position = positions[edge->parent];
        bool right = position < length && text[position] == edge->token;
        positions[node] = right ? position + 1 : length;
        if (position < length) {
            record *own = edge->record;
            double kept = fmin(1, MEMORY / (own->edges + 1));
            *own = (record){kept * (own->edges + 1), kept * (own->claimed + edge->claim), kept * (own->right + right)};
        }
    }
    seq->length = length;
    seq->count = 0;
}

static int class_of(double claim, const double *bounds, int count) {
    int index = 0;
    while (index < count && claim >= bounds[index]) {
        index++;
    }
    return index;
}

/* Scales the odds, which keeps a high claim apart from a certain one. */
static double corrected(const offer *edge) {
    const record *own = edge->record;
    double for_it = edge->claim * (own->right + PRIOR) / (own->claimed + PRIOR);
    double against = (1 - edge->claim) * (own->edges - own->right + PRIOR) / (own->edges - own->claimed + PRIOR);
    return fmin(for_it / (for_it + against), HIGHEST_CHANCE);
}

static void start_from(ts_merger *merger, const ts_draft_tree *tree) {
    ts_loose_tree_start(&merger->tree, tree->tokens[0]);
    ts_loose_tree_add(&merger->tree, tree);
    for (int node = 0; node < tree->nodes + TS_MAX_COPIED_NODES; node++) {
        bool has_edge = node > 0 && node < tree->nodes;
        merger->edges[node].chance = has_edge ? exp(tree->scores[node] - tree->scores[tree->parents[node]]) : 0;
        merger->edges[node].copied_claim = merger->edges[node].copied_sum = 0;
        merger->edges[node].is_copied = false;
    }
}

static bool has_drafted_child(const ts_loose_tree *tree, int parent, int drafted) {
    int child = tree->nodes[parent].first_child;
    while (child >= drafted) {
        child = tree->nodes[child].next_sibling;
    }
    return child > 0;
}

/* A short match says little that the model does not know, so beside its opinion lookup's claim counts squared. */
static void add_copies(ts_merger *merger, ts_merged_seq *seq, const ts_draft_tree *copies, bool is_sampled) {
    int drafted = merger->tree.count;
    int places[1 + TS_MAX_COPIED_NODES] = {0};
    for (int node = 1; node < copies->nodes; node++) {
        int parent = places[copies->parents[node]];
        int place = places[node] = ts_loose_tree_add_child(&merger->tree, parent, copies->tokens[node], 0);
        double model = merger->edges[place].chance;
        double lookup = exp(copies->scores[node] - copies->scores[copies->parents[node]]);
        int opinion = place < drafted ? class_of(model, MODEL_BOUNDS, MODEL_BOUND_COUNT)
                      : has_drafted_child(&merger->tree, parent, drafted) ? PASSED_OVER
                                                                          : NO_OPINION;
        offer *edge = &seq->offers[node];
        *edge = (offer){copies->tokens[node], copies->parents[node],
                        opinion == NO_OPINION ? lookup : model + (1 - model) * lookup * lookup,
                        &merger->records[is_sampled][opinion][class_of(lookup, LOOKUP_BOUNDS, LOOKUP_BOUND_COUNT)]};
        merger->edges[place].chance = corrected(edge);
        merger->edges[place].is_copied = true;
        merger->edges[parent].copied_claim += model;
        merger->edges[parent].copied_sum += merger->edges[place].chance;
    }
    seq->count = copies->nodes;
}

static void score_again(ts_merger *merger) {
    ts_loose_node *nodes = merger->tree.nodes;
    for (int node = 1; node < merger->tree.count; node++) {
        int parent = nodes[node].parent;
        double left = fmax(1 - merger->edges[parent].copied_sum, 1 - HIGHEST_CHANCE) /
                      fmax(1 - merger->edges[parent].copied_claim, 1 - HIGHEST_CHANCE);
        double chance = merger->edges[node].chance * (merger->edges[node].is_copied ? 1 : left);
        nodes[node].score = nodes[parent].score + log(fmin(chance, 1));
    }
}

void ts_merger_improve(ts_merger *merger, ts_merged_seq *seq, const ts_draft_query *query, int slot,
                       ts_draft_tree *tree) {
    ts_drafter *lookup = merger->lookup;
    ts_draft_query own = {.seq = seq->lookup, .budget = ts_min(query->budget, TS_MAX_COPIED_NODES)};
    ts_draft_tree copies;
    learn(seq);
    if (lookup->kind->flush(lookup, &seq->lookup, 1, &(int){0}) != TS_OK ||
        lookup->kind->propose(lookup, &own, 1, NULL, &copies) != TS_OK || copies.nodes == 1) {
        return;
    }
    start_from(merger, tree);
    add_copies(merger, seq, &copies, query->sampling.temperature > 0);
    score_again(merger);
    *tree = ts_loose_tree_take_best(&merger->tree, query->budget + 1, &merger->rooms[slot]);
}
