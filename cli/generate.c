/* treespec generate: one request, to a running drafter or to services started for it. */
#include "cli/chosen_server.h"
#include "cli/commands.h"
#include "cli/ids.h"
#include "cli/process.h"
#include "cli/report.h"
#include "cli/request_options.h"

#include <string.h>

typedef struct generate_options {
    ts_options table;
    ts_server_choice server;
    ts_request_options request;
    const char *prompt, *prompt_file, *prompt_ids;
    int top_logprobs;
    bool chat, parse_special, json;
} generate_options;

static void declare_options(generate_options *to) {
    *to = (generate_options){0};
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
        {"json", NULL, "print one JSON object instead of streaming", TS_OPTION_FLAG, .to.flag = &to->json},
        {"top-logprobs", "N", "with --json, show the N most probable tokens at each position", TS_OPTION_INT,
         .to.integer = &to->top_logprobs, .min = 0, .max = TS_MAX_TOP_LOGPROBS},
    };
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) {
        ts_options_add(&to->table, own[i]);
    }
    ts_request_options_add(&to->table, &to->request);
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
    if (!options->chat && (options->request.system != NULL || options->request.no_thinking)) {
        return TS_FAIL(TS_INVALID, "--system and --no-thinking need --chat");
    }
    TS_TRY(ts_request_options_finish(&options->request));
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

static ts_report_style choose_style(const generate_options *options, const ts_chosen_server *server) {
    if (options->json) {
        return TS_REPORT_JSON;
    }
    if (options->server.address == NULL) {
        return server->own.has_tokenizer ? TS_REPORT_TEXT : TS_REPORT_IDS;
    }
    /* A server that takes text has a tokenizer, and so does one that takes stop strings. */
    bool has_tokenizer = options->prompt_ids == NULL || options->request.stop_words.count > 0;
    return has_tokenizer ? TS_REPORT_TEXT : TS_REPORT_TEXT_OR_IDS;
}

static ts_status call(ts_chosen_server *server, const generate_options *options, const ts_buffer *prompt) {
    ts_generate_request request = ts_request_from_options(&options->request);
    request.has_text = options->prompt_ids == NULL;
    request.parse_special = options->parse_special;
    request.sampling.top_logprobs = (uint32_t)options->top_logprobs;
    const char *system = options->request.system;
    ts_chat_message messages[] = {{ts_rpc_text_of("system"), ts_rpc_text_of(system != NULL ? system : "")},
                                  {ts_rpc_text_of("user"), {prompt->data, prompt->bytes}}};
    size_t skipped = system == NULL;
    ts_generate_chat chat = {
        .messages = messages + skipped, .message_count = 2 - skipped, .no_thinking = options->request.no_thinking};
    if (options->chat) {
        request.chat = &chat;
    } else if (request.has_text) {
        request.text = (ts_rpc_text){prompt->data, prompt->bytes};
    } else {
        request.token_ids = prompt->data;
        request.token_count = prompt->bytes / sizeof(int32_t);
    }
    ts_report report = {.style = choose_style(options, server)};
    ts_status status = ts_chosen_server_call(server, &request, options->request.timeout, ts_report_response, &report);
    ts_report_close(&report);
    return status;
}

static ts_status generate(const generate_options *options, const ts_buffer *prompt) {
    ts_chosen_server server;
    ts_status status = ts_chosen_server_open(&server, &options->table, &options->server);
    return ts_chosen_server_close(&server, status == TS_OK ? call(&server, options, prompt) : status);
}

int ts_command_generate(int argc, char **argv) {
    generate_options options;
    declare_options(&options);
    int exit_code;
    if (!ts_options_read(&options.table, argc, argv, &exit_code)) {
        return exit_code;
    }
    ts_engine_options_set_up_log(&options.server.engine, "treespec");
    ts_buffer prompt = {0};
    if (check_options(&options) != TS_OK || read_prompt(&options, &prompt) != TS_OK) {
        exit_code = ts_process_usage_error();
    } else {
        ts_status status = ts_server_choice_fetch(&options.table, &options.server);
        exit_code =
            status == TS_OK ? ts_process_exit_code(generate(&options, &prompt)) : ts_process_model_error(status);
    }
    ts_buffer_free(&prompt);
    ts_access_unload(&options.server.access);
    ts_process_obey_signal();
    return exit_code;
}
