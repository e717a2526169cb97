/* treespec generate: one request, to a running drafter or to services started for it. */
#include "cli/commands.h"
#include "cli/ids.h"
#include "cli/local_engine.h"
#include "cli/process.h"
#include "cli/report.h"
#include "cli/sampling_options.h"
#include "cli/server_choice.h"
#include "common/base/log.h"
#include "common/hub/models.h"
#include "common/rpc/messages/generate_client.h"
#include "kernels/batch.h"

#include <limits.h>
#include <string.h>

typedef struct generate_options {
    ts_options table;
    ts_server_choice server;
    float timeout; /* seconds; 0 is none */
    const char *prompt, *prompt_file, *prompt_ids;
    bool chat, no_thinking;
    const char *system;
    int max_tokens; /* -1 leaves it to the server */
    ts_sampling_options sampling;
    int budget; /* -1 is auto */
    ts_option_strings stops;
    bool ignore_end_tokens, parse_special, json;
} generate_options;

static void declare_options(generate_options *to) {
    *to = (generate_options){.max_tokens = -1, .budget = -1};
    to->table.usage = "treespec generate (MODEL | --server HOST:PORT) --prompt TEXT [options]";
    to->table.operand = "model";
    to->table.about = "Continues a prompt, and streams the text to standard output. With a model it starts a verifier\n"
                      "and a drafter on loopback, and stops them afterwards.";
    const ts_option own[] = {
        {"prompt", "TEXT", "the text to continue", TS_OPTION_STRING, .to.string = &to->prompt},
        {"prompt-file", "PATH", "read it from a file; - is standard input", TS_OPTION_STRING,
         .to.string = &to->prompt_file},
        {"prompt-ids", "1,2,3", "give it as token ids", TS_OPTION_STRING, .to.string = &to->prompt_ids},
        ts_parse_special_option(&to->parse_special),
        {"chat", NULL, "put the prompt as a question, through the model's chat template", TS_OPTION_FLAG,
         .to.flag = &to->chat},
        {"system", "TEXT", "a system message for --chat", TS_OPTION_STRING, .to.string = &to->system},
        {"no-thinking", NULL, "with --chat, ask a reasoning model to answer at once", TS_OPTION_FLAG,
         .to.flag = &to->no_thinking},
        {"max-tokens", "N", "the most tokens to generate; auto is 128, or the whole answer for --chat", TS_OPTION_INT,
         .to.integer = &to->max_tokens, .min = 1, .max = INT_MAX, .allows_auto = true},
        {"temperature", "T", "0 is greedy", TS_OPTION_FLOAT, .to.real = &to->sampling.values.temperature, .min = 0,
         .max = 1000},
        {"seed", "S", "the same seed gives the same sample", TS_OPTION_UINT64, .to.uint64 = &to->sampling.values.seed},
        {"budget", "N", "draft nodes a round; 0 is plain decoding", TS_OPTION_INT, .to.integer = &to->budget, .min = 0,
         .max = TS_MAX_TREE_NODES - 1, .allows_auto = true},
        {"stop", "TEXT", "end just before this text; may be repeated", TS_OPTION_STRINGS, .to.strings = &to->stops},
        {"ignore-end-tokens", NULL, "go on past the model's end tokens", TS_OPTION_FLAG,
         .to.flag = &to->ignore_end_tokens},
        {"timeout", "SECONDS", "give up on a request that takes longer; 0 is never", TS_OPTION_FLOAT,
         .to.real = &to->timeout, .min = 0, .max = 1e7},
        {"json", NULL, "print one JSON object instead of streaming", TS_OPTION_FLAG, .to.flag = &to->json},
    };
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        ts_options_add(&to->table, own[i]);
    }
    ts_sampling_options_add(&to->table, &to->sampling);
    ts_server_choice_add(&to->table, &to->server);
    ts_options_add_rivals(&to->table, "prompt", "prompt-file");
    ts_options_add_rivals(&to->table, "prompt", "prompt-ids");
    ts_options_add_rivals(&to->table, "prompt-file", "prompt-ids");
}

static ts_status check_options(generate_options *options) {
    if ((options->prompt != NULL) + (options->prompt_file != NULL) + (options->prompt_ids != NULL) != 1) {
        return TS_FAIL(TS_INVALID, "exactly one of --prompt, --prompt-file and --prompt-ids is needed");
    }
    if (options->chat && (options->prompt_ids != NULL || options->parse_special)) {
        return TS_FAIL(TS_INVALID, "--chat takes plain text, so it cannot go with --prompt-ids or --parse-special");
    }
    if (!options->chat && (options->system != NULL || options->no_thinking)) {
        return TS_FAIL(TS_INVALID, "--system and --no-thinking need --chat");
    }
    TS_TRY(ts_sampling_options_finish(&options->sampling));
    return ts_server_choice_check(&options->table, &options->server);
}

/* Gives int32_t ids for --prompt-ids, and otherwise text. */
static ts_status read_prompt(const generate_options *options, ts_buffer *prompt) {
    if (options->prompt != NULL) {
        return ts_buffer_append(prompt, options->prompt, strlen(options->prompt));
    }
    if (options->prompt_file != NULL) {
        return ts_process_read_text(options->prompt_file, prompt);
    }
    ts_status status = ts_ids_parse(options->prompt_ids, prompt);
    return status == TS_OK ? TS_OK : TS_FAIL(status, "--prompt-ids: %s", ts_error_message());
}

static ts_status watch_services(void *engine) {
    return ts_local_engine_check(engine, 0);
}

/* `own` is NULL for --server. */
static ts_status call(const char *address, ts_local_engine *own, const generate_options *options,
                      const ts_buffer *prompt, ts_report_style style) {
    ts_rpc_text stops[TS_MAX_OPTION_REPEATS];
    for (int i = 0; i < options->stops.count; i++) {
        stops[i] = (ts_rpc_text){options->stops.values[i], strlen(options->stops.values[i])};
    }
    ts_generate_request request = {.has_text = options->prompt_ids == NULL,
                                   .max_tokens = options->max_tokens > 0 ? (uint32_t)options->max_tokens : 0,
                                   .has_budget = options->budget >= 0,
                                   .budget = options->budget >= 0 ? (uint32_t)options->budget : 0,
                                   .stops = stops,
                                   .stop_count = (size_t)options->stops.count,
                                   .ignore_end_tokens = options->ignore_end_tokens,
                                   .parse_special = options->parse_special,
                                   .sampling = options->sampling.values};
    ts_chat_message messages[] = {{ts_rpc_text_of("system"), ts_rpc_text_of(options->system ? options->system : "")},
                                  {ts_rpc_text_of("user"), {prompt->data, prompt->bytes}}};
    size_t skipped = options->system == NULL;
    ts_generate_chat chat = {messages + skipped, 2 - skipped, options->no_thinking};
    if (options->chat) {
        request.chat = &chat;
    } else if (request.has_text) {
        request.text = (ts_rpc_text){prompt->data, prompt->bytes};
    } else {
        request.token_ids = prompt->data;
        request.token_count = prompt->bytes / sizeof(int32_t);
    }
    ts_report report = {.style = options->json ? TS_REPORT_JSON : style};
    ts_generate_listener listener = {.on_response = ts_report_response,
                                     .context = &report,
                                     .cancel = &ts_process_signal,
                                     .watch = own != NULL ? watch_services : NULL,
                                     .watched = own};
    ts_client_target target = {.address = address, .access = &options->server.access, .timeout = options->timeout};
    ts_status status = ts_generate_call_target(&target, &request, &listener);
    ts_report_close(&report);
    return status;
}

static ts_status call_own_services(const generate_options *options, const ts_buffer *prompt) {
    ts_local_engine engine;
    ts_status status = ts_local_engine_start(&engine, &options->table, &options->server.engine, TS_ANY_LOOPBACK_PORT);
    if (status == TS_OK) {
        status = call(engine.drafter.address, &engine, options, prompt,
                      engine.has_tokenizer ? TS_REPORT_TEXT : TS_REPORT_IDS);
        status = ts_local_engine_explain(&engine, status);
    }
    return ts_local_engine_stop(&engine, status);
}

static ts_status generate(const generate_options *options, const ts_buffer *prompt) {
    ts_process_catch_signals();
    if (options->server.address == NULL) {
        return call_own_services(options, prompt);
    }
    /* A server that takes text has a tokenizer, and so does one that takes stop strings. */
    bool has_tokenizer = options->prompt_ids == NULL || options->stops.count > 0;
    return call(options->server.address, NULL, options, prompt, has_tokenizer ? TS_REPORT_TEXT : TS_REPORT_TEXT_OR_IDS);
}

int ts_command_generate(int argc, char **argv) {
    generate_options options;
    declare_options(&options);
    int exit_code;
    if (!ts_options_read(&options.table, argc, argv, &exit_code)) {
        return exit_code;
    }
    ts_log_setup("treespec", options.server.engine.quiet);
    ts_buffer prompt = {0};
    if (check_options(&options) != TS_OK || read_prompt(&options, &prompt) != TS_OK) {
        exit_code = ts_process_usage_error();
    } else {
        ts_status status =
            options.server.address == NULL ? ts_hub_resolve_models(&options.server.engine, TS_ROLE_BOTH) : TS_OK;
        exit_code =
            status == TS_OK ? ts_process_exit_code(generate(&options, &prompt)) : ts_process_model_error(status);
    }
    ts_buffer_free(&prompt);
    ts_access_unload(&options.server.access);
    ts_process_obey_signal();
    return exit_code;
}
