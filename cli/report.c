#include "cli/report.h"

#include "cli/ids.h"
#include "cli/json_output.h"
#include "cli/process.h"
#include "common/base/log.h"

#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* The first token comes from the prompt's pass, so it is no part of decoding. */
static double tokens_per_second(const ts_generate_finish *finish) {
    bool measured = finish->completion_tokens > 1 && finish->decode_seconds > 0;
    return measured ? (finish->completion_tokens - 1) / finish->decode_seconds : 0;
}

static json_t *integer_list(const int32_t *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        list = ts_json_appended(list, json_integer(values[i]));
    }
    return list;
}

static json_t *real_list(const float *values, size_t count) {
    json_t *list = json_array();
    for (size_t i = 0; i < count; i++) {
        list = ts_json_appended(list, ts_json_real_or_null(values[i]));
    }
    return list;
}

/* For each token, a list of the most probable ones at its position; empty if none were asked for. */
static json_t *top_lists(const ts_report *report) {
    const int32_t *tokens = report->top_token_ids.data;
    const float *logprobs = report->top_logprobs.data;
    json_t *lists = json_array();
    for (size_t first = 0; first < report->top_token_ids.bytes / sizeof *tokens; first += report->top_count) {
        json_t *list = json_array();
        for (size_t i = first; i < first + report->top_count; i++) {
            list = ts_json_appended(
                list, json_pack("{si so}", "token_id", tokens[i], "logprob", ts_json_real_or_null(logprobs[i])));
        }
        lists = ts_json_appended(lists, list);
    }
    return lists;
}

static ts_status print_json(const ts_report *report, const ts_generate_finish *finish) {
    // clang-format off
    json_t *object = json_pack("{so so ss% ss so sf so so sI sI sI sI}",
        "prompt_ids", integer_list(report->prompt_ids.data, report->prompt_ids.bytes / sizeof(int32_t)),
        "token_ids", integer_list(report->token_ids.data, report->token_ids.bytes / sizeof(int32_t)),
        "text", report->text.data, report->text.bytes,
        "finish_reason", finish->stopped ? "stop" : "length",
        "accept_lengths", integer_list((const int32_t *)finish->accept_lengths, finish->rounds),
        "tokens_per_second", tokens_per_second(finish),
        "logprobs", real_list(report->logprobs.data, report->logprobs.bytes / sizeof(float)),
        "top_logprobs", top_lists(report),
        "cached_tokens", (json_int_t)finish->cached_tokens,
        "draft_nodes", (json_int_t)finish->draft_nodes,
        "preemptions", (json_int_t)finish->preemptions,
        "failovers", (json_int_t)finish->failovers);
    // clang-format on
    return ts_json_print(object);
}

/* The text itself gets no newline, so that a file or a pipe holds exactly what was generated. */
static void leave_open_line(ts_report *report) {
    struct stat output;
    struct stat log;
    if (report->line_open && fstat(STDOUT_FILENO, &output) == 0 && fstat(STDERR_FILENO, &log) == 0 &&
        output.st_dev == log.st_dev && output.st_ino == log.st_ino) {
        fputc('\n', stderr);
    }
    report->line_open = false;
}

void ts_report_summary(const ts_generate_finish *finish, const char *remarks) {
    double accepted = 0;
    for (size_t i = 0; i < finish->rounds; i++) {
        accepted += finish->accept_lengths[i];
    }
    ts_log_info("%u token%s, %.1f tokens/s, mean accepted length %.2f%s", finish->completion_tokens,
                finish->completion_tokens == 1 ? "" : "s", tokens_per_second(finish),
                finish->rounds > 0 ? accepted / (double)finish->rounds : 0, remarks);
}

static ts_status stream(ts_report *report, const ts_generate_response *response) {
    if (report->style == TS_REPORT_IDS) {
        const char *before = report->line_open && response->token_count > 0 ? "," : "";
        report->line_open = !response->finished && report->token_ids.bytes > 0;
        return ts_ids_print(before, response->token_ids, response->token_count, response->finished ? "\n" : "");
    }
    if (report->style == TS_REPORT_TEXT_OR_IDS && response->finished && report->text.bytes == 0) {
        return ts_ids_print("", report->token_ids.data, report->token_ids.bytes / sizeof(int32_t), "\n");
    }
    if (response->text.bytes > 0) {
        report->line_open = response->text.data[response->text.bytes - 1] != '\n';
    }
    return ts_process_write(response->text.data, response->text.bytes);
}

static ts_status keep_top_tokens(ts_report *report, const ts_generate_response *response) {
    size_t count = response->token_count * response->top_count;
    if (count == 0) {
        return TS_OK;
    }
    if (report->top_count != 0 && report->top_count != response->top_count) {
        return TS_FAIL(TS_INTERNAL, "the server sent %zu top log-probabilities a token, and then %zu",
                       report->top_count, response->top_count);
    }
    report->top_count = response->top_count;
    TS_TRY(ts_buffer_append(&report->top_token_ids, response->top_token_ids, count * sizeof(int32_t)));
    return ts_buffer_append(&report->top_logprobs, response->top_logprobs, count * sizeof(float));
}

ts_status ts_report_response(void *context, const ts_generate_response *response) {
    ts_report *report = context;
    TS_TRY(ts_buffer_append(&report->prompt_ids, response->prompt_ids, response->prompt_count * sizeof(int32_t)));
    TS_TRY(ts_buffer_append(&report->token_ids, response->token_ids, response->token_count * sizeof(int32_t)));
    TS_TRY(ts_buffer_append(&report->logprobs, response->logprobs, response->token_count * sizeof(float)));
    TS_TRY(ts_buffer_append(&report->text, response->text.data, response->text.bytes));
    if (report->style == TS_REPORT_JSON) {
        TS_TRY(keep_top_tokens(report, response));
        return response->finished ? print_json(report, &response->finish) : TS_OK;
    }
    TS_TRY(stream(report, response));
    if (response->finished) {
        leave_open_line(report);
        ts_report_summary(&response->finish, "");
    }
    return TS_OK;
}

void ts_report_close(ts_report *report) {
    leave_open_line(report);
    ts_buffer_free(&report->prompt_ids);
    ts_buffer_free(&report->token_ids);
    ts_buffer_free(&report->logprobs);
    ts_buffer_free(&report->text);
    ts_buffer_free(&report->top_token_ids);
    ts_buffer_free(&report->top_logprobs);
}
