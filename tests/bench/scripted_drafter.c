/* The real drafter service with scripted acceptance. It runs the draft model, so that a round costs what it would, and
 * then puts a tree from script.h in the place of each real one. */
#include "drafter_svc/drafters/dflash/dflash.h"
#include "tests/bench/script.h"
#include "tests/bench/wrap.h"

enum {
    REAL,
    GOOD,
    USELESS,
};

static const char *const QUALITIES[] = {[REAL] = "real", [GOOD] = "good", [USELESS] = "useless", NULL};

static int quality = REAL;
static const char *tokens_path;
static ts_script script; /* lives as long as the process */

WRAP(bool, ts_options_read, ts_options *options, int argc, char *const *argv, int *exit_code) {
    ts_random_weights_options_add(options);
    ts_options_add(options, (ts_option){"acceptance", NULL, "whose trees are sent; real is the draft model's",
                                        TS_OPTION_CHOICE, .to.integer = &quality, .choices = QUALITIES});
    ts_options_add(options, (ts_option){"true-tokens", "FILE", "from `treespec bench serve --save-tokens`",
                                        TS_OPTION_STRING, .to.string = &tokens_path});
    return __real_ts_options_read(options, argc, argv, exit_code);
}

WRAP(ts_status, ts_dflash_create, ts_device *device, const ts_dflash_setup *setup, ts_dflash **out) {
    if (quality != REAL) {
        if (tokens_path == NULL) {
            return TS_FAIL(TS_INVALID, "--acceptance %s needs --true-tokens", QUALITIES[quality]);
        }
        TS_TRY(ts_script_load(&script, tokens_path, setup->config->block - 1, setup->target_config->vocabulary));
    }
    return __real_ts_dflash_create(device, setup, out);
}

WRAP(ts_status, ts_dflash_draft, ts_dflash *dflash, const ts_draft_item *items, int count, ts_draft_tree *trees) {
    static int32_t tokens[TS_DRAFT_CALL_SEQUENCES][TS_MAX_TREE_NODES];
    if (count > TS_DRAFT_CALL_SEQUENCES) {
        return TS_FAIL(TS_INTERNAL, "the script has room for %d trees, not %d", TS_DRAFT_CALL_SEQUENCES, count);
    }
    TS_TRY(__real_ts_dflash_draft(dflash, items, count, trees));
    for (int i = 0; quality != REAL && i < count; i++) {
        TS_TRY(ts_script_tree(&script, &items[i], quality == GOOD, tokens[i], &trees[i]));
    }
    return TS_OK;
}
