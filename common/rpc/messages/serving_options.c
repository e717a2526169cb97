#include "common/rpc/messages/serving_options.h"

#include "common/base/lifetime.h"
#include "common/cache/limits.h"
#include "common/rpc/messages/verify_messages.h"
#include "kernels/batch.h"

static void add_http_options(ts_options *options, ts_serving_options *serving) {
    static const char *const CONFIGS[] = {"none", "auto", NULL};
    serving->http_idle_seconds = 60;
    serving->http_connections = 2048;
    const ts_option all[] = {
        {"http", "HOST:PORT", "where to serve OpenAI's and Anthropic's HTTP APIs", TS_OPTION_STRING,
         .to.string = &serving->http},
        {"served-model-name", "NAME", "what they call the model, if not --model; may be repeated", TS_OPTION_STRINGS,
         .to.strings = &serving->served_model_names},
        {"parse-special", NULL, "in their plain prompts, read a special token's spelling as that token", TS_OPTION_FLAG,
         .to.flag = &serving->parse_special},
        {"generation-config", NULL, "auto takes their sampling defaults from the model's generation_config.json",
         TS_OPTION_CHOICE, .to.integer = &serving->generation_config, .choices = CONFIGS},
        {"cors-origin", "ORIGIN", "let this origin's web pages call them, or any with *; may be repeated",
         TS_OPTION_STRINGS, .to.strings = &serving->cors_origins},
        {"http-idle-seconds", "N", "close a connection whose client does nothing for this long", TS_OPTION_INT,
         .to.integer = &serving->http_idle_seconds, .min = 1, .max = 86400},
        {"http-connections", "N", "HTTP connections open at once", TS_OPTION_INT,
         .to.integer = &serving->http_connections, .min = 1, .max = 1 << 14},
    };
    for (size_t i = 0; i < sizeof all / sizeof *all; i++) {
        ts_options_add(options, all[i]);
    }
}

void ts_serving_options_add(ts_options *options, ts_serving_options *serving, ts_engine_role role) {
    serving->drain_seconds = TS_DEFAULT_DRAIN_SECONDS;
    serving->prefill_step_ms = 100;
    serving->budget = -1;
    serving->max_queue = 1024;
    if (role & TS_ROLE_VERIFIER) {
        ts_options_add(options, (ts_option){"prefill-chunk", "N", "prompt tokens in one step", TS_OPTION_INT,
                                            .to.integer = &serving->prefill_chunk, .min = 1, .max = TS_LARGE_STEP_ROWS,
                                            .allows_auto = true});
        ts_options_add(options,
                       (ts_option){"prefill-step-ms", "N", "how long an auto chunk may hold decoding up", TS_OPTION_INT,
                                   .to.integer = &serving->prefill_step_ms, .min = 1, .max = 60000});
        ts_options_add(options,
                       (ts_option){"max-sequences", "N", "sequences open at once", TS_OPTION_INT,
                                   .to.integer = &serving->max_sequences, .min = 1, .max = TS_MAX_BATCH_TREES});
    }
    if (role & TS_ROLE_DRAFTER) {
        ts_options_add(options, (ts_option){"budget", "N", "draft nodes a round, for requests that do not say",
                                            TS_OPTION_INT, .to.integer = &serving->budget, .min = 0,
                                            .max = TS_MAX_TREE_NODES - 1, .allows_auto = true});
        ts_options_add(options, (ts_option){"max-queue", "N", "requests that may wait for room", TS_OPTION_INT,
                                            .to.integer = &serving->max_queue, .min = 1, .max = 1 << 16});
        ts_options_add(options, (ts_option){"no-draft-noise", NULL, "draft sampled requests as if they were greedy",
                                            TS_OPTION_FLAG, .to.flag = &serving->no_draft_noise});
        ts_options_add(options, (ts_option){"no-request-log", NULL, "leave out the log's line for each request",
                                            TS_OPTION_FLAG, .to.flag = &serving->no_request_log});
        add_http_options(options, serving);
    }
    ts_options_add(options, (ts_option){"no-prefix-cache", NULL, "keep nothing of a request once it is over",
                                        TS_OPTION_FLAG, .to.flag = &serving->no_prefix_cache});
    ts_options_add(options, (ts_option){"drain-seconds", "N", "how long open requests may go on after SIGTERM",
                                        TS_OPTION_INT, .to.integer = &serving->drain_seconds, .min = 0, .max = 86400});
    ts_options_add(options, (ts_option){"dry-run", NULL, "check all that can be checked without the weights, and exit",
                                        TS_OPTION_FLAG, .to.flag = &serving->dry_run});
}
