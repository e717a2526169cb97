#include "cli/reply_view.h"

#include "cli/process.h"
#include "cli/report.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* Select Graphic Rendition. Runs take turns, so that two in a row can be told apart. */
static const char *const RUN_COLOURS[] = {"\033[32m", "\033[36m"};
static const char FAINT[] = "\033[2m";
static const char PLAIN[] = "\033[0m";

static bool takes_styles(int descriptor) {
    const char *refusal = getenv("NO_COLOR");
    const char *terminal = getenv("TERM");
    return isatty(descriptor) && (refusal == NULL || refusal[0] == '\0') && terminal != NULL &&
           strcmp(terminal, "dumb") != 0;
}

static ts_status append_word(ts_buffer *out, const char *word) {
    return ts_buffer_append(out, word, strlen(word));
}

/* A terminal would obey control characters, so a model's are replaced. */
static ts_status append_harmless(ts_buffer *out, ts_rpc_text text) {
    const unsigned char *bytes = (const unsigned char *)text.data;
    for (size_t i = 0; i < text.bytes; i++) {
        bool is_c0 = (bytes[i] < ' ' && bytes[i] != '\n' && bytes[i] != '\t') || bytes[i] == 0x7f;
        bool is_c1 = bytes[i] == 0xc2 && i + 1 < text.bytes && bytes[i + 1] < 0xa0;
        if (bytes[i] != '\r') {
            TS_TRY(is_c0 || is_c1 ? append_word(out, "\xef\xbf\xbd") : ts_buffer_append(out, &bytes[i], 1));
        }
        i += is_c1;
    }
    return TS_OK;
}

static ts_status compose(int descriptor, const char *weight, const char *colour, ts_rpc_text text, ts_buffer *out) {
    TS_TRY(append_word(out, weight));
    TS_TRY(append_word(out, colour));
    TS_TRY(isatty(descriptor) ? append_harmless(out, text) : ts_buffer_append(out, text.data, text.bytes));
    return append_word(out, out->bytes > 0 && (weight[0] != '\0' || colour[0] != '\0') ? PLAIN : "");
}

/* Each piece ends plain, so that nothing is left to undo wherever the reply stops. */
static ts_status show_piece(ts_reply_view *view, const char *colour, ts_rpc_text text) {
    int descriptor = view->is_reasoning ? STDERR_FILENO : STDOUT_FILENO;
    ts_buffer piece = {0};
    ts_status status =
        compose(descriptor, view->is_reasoning && takes_styles(descriptor) ? FAINT : "", colour, text, &piece);
    if (status == TS_OK && view->is_reasoning) {
        fwrite(piece.data, 1, piece.bytes, stderr);
    } else if (status == TS_OK) {
        status = ts_process_write(piece.data, piece.bytes);
    }
    ts_buffer_free(&piece);
    view->is_line_open = text.data[text.bytes - 1] != '\n';
    return status;
}

static void end_reasoning(ts_reply_view *view) {
    if (view->is_reasoning) {
        fputs(view->is_line_open ? "\n\n" : "\n", stderr);
        view->is_reasoning = view->is_line_open = false;
    }
}

ts_status ts_reply_view_close(ts_reply_view *view) {
    end_reasoning(view);
    bool is_open = view->is_line_open;
    view->is_line_open = false;
    return is_open ? ts_process_write("\n", 1) : TS_OK;
}

ts_status ts_reply_view_show(void *context, const ts_generate_response *response) {
    ts_reply_view *view = context;
    /* A message is one round. If it has a single token, no draft was accepted. */
    bool is_run = view->shows_rounds && response->token_count > 1;
    const char *colour = is_run ? RUN_COLOURS[view->runs++ % (sizeof RUN_COLOURS / sizeof *RUN_COLOURS)] : "";
    if (response->reasoning.bytes > 0 && view->shows_reasoning) {
        if (!view->is_reasoning) {
            view->is_reasoning = true;
            TS_TRY(show_piece(view, "", ts_rpc_text_of("Thinking:\n")));
        }
        TS_TRY(show_piece(view, colour, response->reasoning));
    }
    if (response->text.bytes > 0) {
        end_reasoning(view);
        TS_TRY(ts_buffer_append(&view->answer, response->text.data, response->text.bytes));
        TS_TRY(show_piece(view, colour, response->text));
    }
    if (response->finished) {
        end_reasoning(view);
        view->is_line_open |= view->answer.bytes == 0; /* even an empty answer has its line */
        TS_TRY(ts_reply_view_close(view));
        const ts_generate_finish *finish = &response->finish;
        char remarks[128];
        snprintf(remarks, sizeof remarks, "; %u of the prompt's %u were cached%s", finish->cached_tokens,
                 finish->prompt_tokens, finish->stopped ? "" : "; cut off by --max-tokens or the context");
        ts_report_summary(finish, remarks);
    }
    return TS_OK;
}
