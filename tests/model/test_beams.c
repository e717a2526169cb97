/* EAGLE-3, MTP, DSpark, DFlash2 and sibling drafters against the references, through the service's interface. A score
 * is the sum of the log-softmax along a path, so the scores check the logits at every depth. */
#include "drafter_svc/drafters/registry.h"
#include "tests/model/runner.h"
#include "tests/support/bundle.h"

#include <math.h>
#include <string.h>

typedef struct fixture {
    const bundle *source;
    ts_drafter *drafter;
    ts_dtype dtype;
    int budget;
    const float *features; /* [tokens, width], or NULL */
    ts_feature_format format;
} fixture;

typedef struct sequence {
    const fixture *owner;
    ts_buffer text;
    ts_draft_seq *seq;
    int fed; /* tokens whose features it has, or needs none of */
} sequence;

static void destroy_drafter(void *drafter) {
    ((ts_drafter *)drafter)->kind->destroy(drafter);
}

static void close_sequence(void *context) {
    sequence *self = context;
    self->owner->drafter->kind->close(self->owner->drafter, self->seq);
}

static bool is_kind(const bundle *source, const char *kind) {
    return strncmp(source->prefix, kind, strlen(kind)) == 0;
}

static fixture *load(const bundle *source, ts_dtype dtype, const char *features) {
    const int32_t *shape = int_field(source, "shape");
    ts_target_config *target = HOST_ARRAY(ts_target_config, 1);
    ts_checkpoint *own = open_checkpoint(bundle_path(format_text("beams/%s", source->prefix)));
    bool is_mtp = is_kind(source, "mtp");
    ts_drafter_setup setup = {.word = is_mtp ? "mtp" : NULL,
                              .target_config = target,
                              .target = is_mtp ? own : open_checkpoint(bundle_path("beams/target")),
                              .drafter = is_mtp ? NULL : own,
                              .device = test_device(),
                              .dtype = dtype,
                              .weight_bits = 16,
                              .cache_tokens = 2048,
                              .caches_prefixes = true,
                              .shape = {.width = shape[1], .depth = shape[2]}};
    EXPECT_OK(ts_target_config_read(setup.target, target));
    fixture *self = HOST_ARRAY(fixture, 1);
    *self = (fixture){.source = source, .dtype = dtype, .budget = shape[0]};
    EXPECT_OK(ts_drafter_for(&setup)->create(&setup, &self->drafter));
    defer(destroy_drafter, self->drafter);
    ts_taps taps = self->drafter->info.taps;
    EXPECT_EQUAL(taps.count, has_field(source, "taps") ? field(source, "taps").count : 0);
    if (taps.count > 0) {
        expect_same_ints("taps", taps.layers, int_field(source, "taps"), taps.count);
        taps.projected = strcmp(features, "projected") == 0;
        self->features = float_field(source, features);
        self->format = (ts_feature_format){TS_F32, ts_feature_width(&taps, target->decoder.hidden) * sizeof(float),
                                           taps.projected};
    }
    return self;
}

static int length_of(const fixture *self, int draft) {
    return int_field(self->source, "lengths")[draft];
}

static int draft_count(const fixture *self) {
    return (int)field(self->source, "lengths").count;
}

/* As for a prompt of `context` tokens. The caller may change the tokens, which are a copy. */
static sequence *open_with(const fixture *self, int32_t *tokens, int context) {
    sequence *own = HOST_ARRAY(sequence, 1);
    *own = (sequence){self, {.data = tokens, .bytes = context * sizeof *tokens}};
    ts_draft_seq form = {&own->text, TS_MAX_CONTEXT, self->format};
    EXPECT_OK(self->drafter->kind->open(self->drafter, &form, context, &own->seq, &own->fed));
    defer(close_sequence, own);
    return own;
}

static int32_t *copy_of_text(const fixture *self) {
    size_t count = field(self->source, "tokens").count;
    return memcpy(HOST_ARRAY(int32_t, count), int_field(self->source, "tokens"), count * sizeof(int32_t));
}

static ts_draft_query grown_to(sequence *own, int length) {
    const fixture *self = own->owner;
    ts_drafter *drafter = self->drafter;
    if (self->features != NULL) {
        const char *rows = (const char *)self->features + own->fed * self->format.row_bytes;
        EXPECT_OK(drafter->kind->append(drafter, own->seq, rows, length - own->fed));
    }
    own->fed = length;
    own->text.bytes = (length + 1) * sizeof(int32_t);
    EXPECT_OK(drafter->kind->reserve(drafter, own->seq, length));
    EXPECT_OK(drafter->kind->flush(drafter, &own->seq, 1, &(int){0}));
    return (ts_draft_query){own->seq, self->budget};
}

static ts_draft_tree *propose(const fixture *self, const ts_draft_query *queries, int count,
                              const ts_depth_rule *rule) {
    ts_draft_tree *trees = HOST_ARRAY(ts_draft_tree, count);
    EXPECT_OK(self->drafter->kind->propose(self->drafter, queries, count, rule, trees));
    return trees;
}

/* Near ties may change the order and the last nodes, so nodes are matched by their paths. */
static void expect_tree(const fixture *self, int draft, const ts_draft_tree *tree) {
    int room = self->budget + 1;
    const int32_t *tokens = int_field(self->source, "tree_tokens") + draft * room;
    const int32_t *parents = int_field(self->source, "tree_parents") + draft * room;
    const double *scores = double_field(self->source, "tree_scores") + draft * room;
    bool is_exact = self->dtype == TS_F32;
    EXPECT_EQUAL(tree->nodes, room);
    EXPECT_EQUAL(tree->tokens[0], int_field(self->source, "tokens")[length_of(self, draft)]);
    EXPECT_TRUE(tree->parents[0] == -1 && tree->scores[0] == 0);
    int *twins = HOST_ARRAY(int, room);
    int matched = 0;
    for (int node = 1; node < room; node++) {
        int parent = tree->parents[node];
        EXPECT_TRUE(parent >= 0 && parent < node && tree->scores[node] <= tree->scores[node - 1]);
        int twin = 1;
        while (twin < room && (parents[twin] != twins[parent] || tokens[twin] != tree->tokens[node])) {
            twin++;
        }
        twins[node] = twin;
        if (twin < room) {
            double error = tree->scores[node] - tree->scores[parent] - (scores[twin] - scores[parents[twin]]);
            EXPECT(fabs(error) < (is_exact ? 1e-3 : 0.3), "draft %d is off by %g at node %d", draft, error, node);
            matched++;
        }
    }
    EXPECT(matched >= (is_exact ? self->budget - 1 : self->budget / 2), "draft %d has %d right nodes", draft, matched);
}

static void for_each_drafter(void (*check)(const fixture *), ts_dtype dtype) {
    for (bundle cases = open_bundle("beams.kdtr"); next_case(&cases);) {
        name_case("%s in %s", cases.prefix, ts_dtype_name(dtype));
        check(load(&cases, dtype, "features"));
    }
}

/* A tree that the verifier had no room for is asked for again. */
static void check_growing(const fixture *self) {
    sequence *own = open_with(self, copy_of_text(self), 1);
    for (int draft = 0; draft < draft_count(self); draft++) {
        ts_draft_query query = grown_to(own, length_of(self, draft));
        for (int again = 0; again < 2; again++) {
            expect_tree(self, draft, propose(self, &query, 1, NULL));
        }
    }
}

static void trees_match_as_a_sequence_grows(void **state) {
    (void)state;
    for_each_drafter(check_growing, TS_F32);
    for_each_drafter(check_growing, TS_BF16);
}

static void check_batch(const fixture *self) {
    int count = draft_count(self);
    ts_draft_query *queries = HOST_ARRAY(ts_draft_query, count);
    for (int draft = 0; draft < count; draft++) {
        queries[draft] = grown_to(open_with(self, copy_of_text(self), 1), length_of(self, draft));
    }
    const ts_draft_tree *trees = propose(self, queries, count, NULL);
    for (int draft = 0; draft < count; draft++) {
        expect_tree(self, draft, &trees[draft]);
    }
}

static void trees_match_in_a_batch(void **state) {
    (void)state;
    for_each_drafter(check_batch, TS_F32);
    for_each_drafter(check_batch, TS_BF16);
}

static void trees_match_from_projected_features(void **state) {
    (void)state;
    for (bundle cases = open_bundle("beams.kdtr"); next_case(&cases);) {
        if (has_field(&cases, "projected")) {
            check_batch(load(&cases, TS_F32, "projected"));
            check_batch(load(&cases, TS_BF16, "projected"));
        }
    }
}

/* EAGLE-3's and MTP's rows hold the token after their own, so a page also depends on the first token of the next. */
static void check_prefix_cache(const fixture *self) {
    int last = draft_count(self) - 1;
    int length = length_of(self, last);
    ts_draft_query first = grown_to(open_with(self, copy_of_text(self), length), length);
    propose(self, &first, 1, NULL);
    sequence *second = open_with(self, copy_of_text(self), length);
    EXPECT_EQUAL(second->fed, 2 * TS_PAGE_TOKENS);
    ts_draft_query query = grown_to(second, length);
    expect_tree(self, last, propose(self, &query, 1, NULL));

    bool leads = is_kind(self->source, "eagle3") || is_kind(self->source, "mtp");
    const int changes[][2] = {{0, 0},
                              {TS_PAGE_TOKENS - 1, 0},
                              {TS_PAGE_TOKENS, leads ? 0 : TS_PAGE_TOKENS},
                              {TS_PAGE_TOKENS + 1, TS_PAGE_TOKENS}};
    for (int i = 0; i < COUNT_OF(changes); i++) {
        int32_t *other = copy_of_text(self);
        other[changes[i][0]] ^= 1;
        EXPECT_EQUAL(open_with(self, other, length)->fed, changes[i][1]);
    }
}

static void a_cached_prefix_serves_only_texts_that_it_fits(void **state) {
    (void)state;
    for_each_drafter(check_prefix_cache, TS_F32);
}

static void check_nan(const fixture *self) {
    if (self->features == NULL) {
        return;
    }
    fixture *poisoned = memcpy(HOST_ARRAY(fixture, 1), self, sizeof *self);
    poisoned->features = host_poisoned(length_of(self, 1) * self->format.row_bytes);
    ts_draft_query queries[] = {grown_to(open_with(poisoned, copy_of_text(self), 1), length_of(self, 1)),
                                grown_to(open_with(self, copy_of_text(self), 1), length_of(self, 1))};
    const ts_draft_tree *trees = propose(self, queries, 2, NULL);
    EXPECT_EQUAL(trees[0].nodes, 1);
    expect_tree(self, 1, &trees[1]);
}

static void nan_features_give_a_bare_root_to_their_own_sequence_alone(void **state) {
    (void)state;
    for_each_drafter(check_nan, TS_BF16);
}

static bool never(const ts_depth_rule *rule, const double *scores, int count, double pass_seconds) {
    (void)rule;
    EXPECT_TRUE(count >= 1 && scores[0] < 0 && pass_seconds > 0);
    return false;
}

static void check_limits(const fixture *self) {
    ts_draft_query queries[] = {grown_to(open_with(self, copy_of_text(self), 1), length_of(self, 1)),
                                grown_to(open_with(self, copy_of_text(self), 1), length_of(self, 2))};
    queries[0].budget = 1;
    const ts_draft_tree *trees = propose(self, queries, 2, NULL);
    EXPECT_EQUAL(trees[0].nodes, 2);
    expect_tree(self, 2, &trees[1]);
    if (!is_kind(self->source, "dspark") && !is_kind(self->source, "dflash2")) {
        trees = propose(self, &queries[1], 1, &(ts_depth_rule){never});
        EXPECT_EQUAL(trees->nodes, 1 + int_field(self->source, "shape")[1]);
        EXPECT_EQUAL(trees->parents[trees->nodes - 1], 0);
    }
}

static void each_tree_keeps_its_own_budget_and_a_rule_ends_the_passes(void **state) {
    (void)state;
    for_each_drafter(check_limits, TS_F32);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {
        HARNESS_TEST(trees_match_as_a_sequence_grows),
        HARNESS_TEST(trees_match_in_a_batch),
        HARNESS_TEST(trees_match_from_projected_features),
        HARNESS_TEST(a_cached_prefix_serves_only_texts_that_it_fits),
        HARNESS_TEST(nan_features_give_a_bare_root_to_their_own_sequence_alone),
        HARNESS_TEST(each_tree_keeps_its_own_budget_and_a_rule_ends_the_passes),
    };
    return run_on_device(argc, argv, DEFAULT_KERNELS, tests, COUNT_OF(tests));
}
