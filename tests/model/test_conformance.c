/* The conformance pair's first round, in float32, against the tensors that transformers computed. */
#include "tests/model/configs.h"
#include "tests/model/pair.h"
#include "tests/support/bundle.h"

static void expect_tensor(ts_checkpoint *tensors, const char *name, const float *actual, int rows, int width) {
    ts_tensor tensor;
    EXPECT_OK(ts_checkpoint_tensor(tensors, name, &tensor));
    EXPECT(tensor.rank == 2 && tensor.shape[0] == rows && tensor.shape[1] == width, "%s has another shape", name);
    size_t count = (size_t)rows * width;
    expect_close(name, actual, to_floats(tensor.data, tensor.dtype, count), count, MODEL_TOLERANCE);
}

static int32_t *integers(const json_t *list) {
    int32_t *values = HOST_ARRAY(int32_t, json_array_size(list));
    for (size_t i = 0; i < json_array_size(list); i++) {
        values[i] = (int32_t)json_integer_value(json_array_get(list, i));
    }
    return values;
}

static void the_first_round_matches(void **state) {
    (void)state;
    const json_t *expected = json_array_get(load_json(shared_path("conformance/expected.json")), 0);
    const json_t *prompt = json_object_get(expected, "prompt_ids");
    int rows = (int)json_array_size(prompt);
    ts_checkpoint *tensors = checkpoint_of(parse_json("{}"), shared_path("conformance/first_round.safetensors"));
    test_pair pair =
        open_pair(shared_path("conformance/kimi-small"), shared_path("conformance/kimi-small-dflash"), TS_F32);
    int vocabulary = pair.target.config->vocabulary;

    ts_step_item item = {new_sequence(ts_engine_pages(pair.target.engine)), integers(prompt), .rows = rows,
                         .outputs = rows};
    const stepped *prefill = run_step(&pair.target, &item, 1);
    expect_tensor(tensors, "target_logits", prefill->logits, rows, vocabulary);
    expect_tensor(tensors, "taps", prefill->features, rows, pair.config.taps.count * pair.config.decoder.hidden);

    ts_context_item context = context_item(&pair, new_sequence(ts_dflash_pages(pair.drafter)), prefill->features, rows);
    EXPECT_OK(ts_dflash_extend(pair.drafter, &context, 1));
    expect_tensor(tensors, "context", read_context(&pair, rows), rows, pair.config.decoder.hidden);

    ts_draft_item draft = {context.sequence, prefill->path[rows - 1].next.token, 31};
    ts_draft_tree tree;
    EXPECT_OK(ts_dflash_draft(pair.drafter, &draft, 1, &tree));
    expect_tensor(tensors, "draft_logits", read_draft_logits(&pair, 0), pair.config.block - 1, vocabulary);

    const json_t *first_tree = json_object_get(json_object_get(expected, "first_tree"), "31");
    EXPECT_EQUAL(tree.nodes, 32);
    expect_same_ints("tokens", tree.tokens + 1, integers(json_object_get(first_tree, "node_token_ids")), 31);
    expect_same_ints("parents", tree.parents, integers(json_object_get(first_tree, "parents")), 32);
}

int main(int argc, char **argv) {
    const struct CMUnitTest tests[] = {HARNESS_TEST(the_first_round_matches)};
    skip_unless_shared("conformance");
    return run_on_device(argc, argv, DEFAULT_AND_PORTABLE_KERNELS, tests, COUNT_OF(tests));
}
