#include "cli/request_options.h"

#include "kernels/batch.h"

#include <limits.h>

void ts_request_options_add(ts_options *table, ts_request_options *to) {
    *to = (ts_request_options){.max_tokens = -1, .budget = -1};
    const ts_option all[] = {
        {"system", "TEXT", "a chat's system message", TS_OPTION_STRING, .to.string = &to->system},
        {"no-thinking", NULL, "in a chat, ask a reasoning model to answer at once", TS_OPTION_FLAG,
         .to.flag = &to->no_thinking},
        {"max-tokens", "N", "the most tokens to generate; auto is a chat's whole answer, or else 128", TS_OPTION_INT,
         .to.integer = &to->max_tokens, .min = 1, .max = INT_MAX, .allows_auto = true},
        {"temperature", "T", "0 is greedy", TS_OPTION_FLOAT, .to.real = &to->sampling.values.temperature, .min = 0,
         .max = 1000},
        {"seed", "S", "the same seed gives the same sample", TS_OPTION_UINT64, .to.uint64 = &to->sampling.values.seed},
        {"budget", "N", "draft nodes a round; 0 is plain decoding", TS_OPTION_INT, .to.integer = &to->budget, .min = 0,
         .max = TS_MAX_TREE_NODES - 1, .allows_auto = true},
        {"stop", "TEXT", "end just before this text; may be repeated", TS_OPTION_STRINGS,
         .to.strings = &to->stop_words},
        {"ignore-end-tokens", NULL, "go on past the model's end tokens", TS_OPTION_FLAG,
         .to.flag = &to->ignore_end_tokens},
        {"timeout", "SECONDS", "give up on a request that takes longer; 0 is never", TS_OPTION_FLOAT,
         .to.real = &to->timeout, .min = 0, .max = 1e7},
    };
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        ts_options_add(table, all[i]);
    }
    ts_sampling_options_add(table, &to->sampling);
}

ts_status ts_request_options_finish(ts_request_options *options) {
    for (int i = 0; i < options->stop_words.count; i++) {
        options->stops[i] = ts_rpc_text_of(options->stop_words.values[i]);
    }
    return ts_sampling_options_finish(&options->sampling);
}

ts_generate_request ts_request_from_options(const ts_request_options *options) {
    return (ts_generate_request){.max_tokens = options->max_tokens > 0 ? (uint32_t)options->max_tokens : 0,
                                 .has_budget = options->budget >= 0,
                                 .budget = options->budget >= 0 ? (uint32_t)options->budget : 0,
                                 .stops = options->stops,
                                 .stop_count = (size_t)options->stop_words.count,
                                 .ignore_end_tokens = options->ignore_end_tokens,
                                 .sampling = options->sampling.values};
}
