/* treespec chat: a conversation, with a running drafter or with services started for it. Each turn sends all the
 * earlier ones again, and the prefix cache saves their work. */
#include "cli/chosen_server.h"
#include "cli/commands.h"
#include "cli/line_reader.h"
#include "cli/process.h"
#include "cli/reply_view.h"
#include "cli/request_options.h"
#include "common/base/log.h"
#include "common/chat/files.h"
#include "common/formats/checkpoint.h"
#include "common/formats/saved_text.h"

#include <stdlib.h>
#include <string.h>

typedef struct chat_options {
    ts_options table;
    ts_server_choice server;
    ts_request_options request;
    bool show_rounds;
} chat_options;

typedef struct conversation {
    const chat_options *options;
    ts_chosen_server server;
    ts_line_reader *reader;
    ts_buffer messages; /* ts_chat_message, each of which owns its content */
    size_t opening;     /* the messages that /clear keeps */
} conversation;

static const char KEYS[] =
    "Ctrl-C stops a reply, Alt-Enter adds a line, /clear starts anew, and Ctrl-D or /exit leaves";

static void declare_options(chat_options *to) {
    *to = (chat_options){0};
    to->table.usage = "treespec chat (MODEL | --server HOST:PORT) [options]";
    to->table.operand = "model";
    to->table.about =
        "Holds a conversation in the terminal, or takes each line of a pipe as a message. With a model it\n"
        "starts a verifier and a drafter on loopback, and stops them afterwards.";
    ts_options_add(&to->table, (ts_option){"show-rounds", NULL, "colour each round's accepted run of tokens",
                                           TS_OPTION_FLAG, .to.flag = &to->show_rounds});
    ts_request_options_add(&to->table, &to->request);
    ts_server_choice_add(&to->table, &to->server);
}

static size_t count_messages(const conversation *self) {
    return self->messages.bytes / sizeof(ts_chat_message);
}

static ts_status add_message(conversation *self, const char *role, const char *text, size_t bytes) {
    TS_TRY(ts_buffer_reserve(&self->messages, sizeof(ts_chat_message)));
    ts_buffer copy = {0};
    TS_TRY(ts_buffer_append(&copy, text, bytes));
    return ts_buffer_append(&self->messages, &(ts_chat_message){ts_rpc_text_of(role), {copy.data, bytes}},
                            sizeof(ts_chat_message));
}

static void keep_messages(conversation *self, size_t count) {
    for (ts_chat_message *messages = self->messages.data; count_messages(self) > count;
         self->messages.bytes -= sizeof *messages) {
        free((char *)messages[count_messages(self) - 1].content.data);
    }
}

/* At a terminal, Ctrl-C ends only what is in hand. */
static ts_status forgive_interrupt(const conversation *self, ts_status status) {
    if (ts_process_signal != SIGINT || !ts_line_reader_is_typed(self->reader)) {
        return status;
    }
    ts_process_signal = 0;
    return status == TS_CANCELLED ? TS_OK : status;
}

/* What was shown of an answer stays in the conversation, even if it was stopped. A question that got none is dropped.
 * Reasoning is not sent back, since templates leave out that of earlier turns. */
static ts_status take_turn(conversation *self, const ts_buffer *question) {
    const chat_options *options = self->options;
    size_t before = count_messages(self);
    TS_TRY(add_message(self, "user", question->data, question->bytes));
    ts_generate_chat chat = {.messages = self->messages.data,
                             .message_count = count_messages(self),
                             .no_thinking = options->request.no_thinking,
                             .split_reasoning = true};
    ts_generate_request request = ts_request_from_options(&options->request);
    request.chat = &chat;
    ts_reply_view view = {.shows_rounds = options->show_rounds, .shows_reasoning = !options->server.engine.quiet};
    ts_status status =
        ts_chosen_server_call(&self->server, &request, options->request.timeout, ts_reply_view_show, &view);
    bool is_whole = status == TS_OK;
    status = forgive_interrupt(self, status);
    if (!is_whole && status == TS_OK) {
        view.is_line_open = true; /* the terminal has echoed ^C */
    }
    if (ts_process_signal == 0) {
        (void)ts_reply_view_close(&view);
    }
    if (status == TS_OK && (is_whole || view.answer.bytes > 0)) {
        status = add_message(self, "assistant", view.answer.data, view.answer.bytes);
    }
    if (count_messages(self) == before + 1) {
        keep_messages(self, before);
    }
    ts_buffer_free(&view.answer);
    return status;
}

/* A person can try something else after a refusal, but the later lines of a pipe may depend on this one. */
static ts_status survive_failure(conversation *self, ts_status status) {
    if (status == TS_OK || ts_process_signal != 0 || !ts_line_reader_is_typed(self->reader)) {
        return status;
    }
    TS_TRY(ts_chosen_server_check(&self->server));
    bool may_be_full = (status == TS_INVALID || status == TS_EXHAUSTED) && count_messages(self) > self->opening;
    ts_log_error("%s%s", ts_error_message(), may_be_full ? "; /clear starts a new conversation" : "");
    return TS_OK;
}

static bool says(const ts_buffer *line, const char *words) {
    const char *text = line->bytes > 0 ? line->data : "";
    size_t bytes = line->bytes;
    ts_saved_text_trim(&text, &bytes);
    return bytes == strlen(words) && memcmp(text, words, bytes) == 0;
}

static ts_status converse(conversation *self, ts_buffer *line) {
    const char *system = self->options->request.system;
    TS_TRY(system != NULL ? add_message(self, "system", system, strlen(system)) : TS_OK);
    self->opening = count_messages(self);
    TS_TRY(ts_line_reader_create(ts_chosen_server_check, &self->server, &self->reader));
    if (ts_line_reader_is_typed(self->reader)) {
        ts_log_info("%s", KEYS);
    }
    while (ts_process_signal == 0) {
        bool has_ended = false;
        ts_status status = ts_line_reader_next(self->reader, line, &has_ended);
        if (status != TS_OK) {
            TS_TRY(forgive_interrupt(self, status));
        } else if (has_ended || says(line, "/exit") || says(line, "/quit")) {
            break;
        } else if (says(line, "/clear")) {
            keep_messages(self, self->opening);
        } else if (says(line, "/help")) {
            fprintf(stderr, "%s\n", KEYS);
        } else if (!says(line, "")) {
            TS_TRY(survive_failure(self, take_turn(self, line)));
        }
        (void)forgive_interrupt(self, TS_OK);
    }
    return TS_OK;
}

/* The drafter would say so only after the target has loaded, and after the first question. */
static ts_status require_template(const char *model) {
    /* A folder that holds no model at all should be reported as that. */
    ts_checkpoint *checkpoint;
    TS_TRY(ts_checkpoint_open_config(model, &checkpoint));
    ts_checkpoint_close(checkpoint);
    ts_chat_files files;
    ts_status status = ts_chat_files_read(model, &files);
    ts_chat_files_release(&files);
    return status == TS_NOT_FOUND
               ? TS_FAIL(status, "%s: has no chat template; treespec generate can continue a text with it", model)
               : status;
}

static ts_status chat(const chat_options *options) {
    conversation self = {.options = options};
    ts_buffer line = {0};
    ts_status status = ts_chosen_server_open(&self.server, &options->table, &options->server);
    if (status == TS_OK) {
        status = converse(&self, &line);
    }
    ts_line_reader_destroy(self.reader);
    keep_messages(&self, 0);
    ts_buffer_free(&self.messages);
    ts_buffer_free(&line);
    return ts_chosen_server_close(&self.server, status);
}

static int run(chat_options *options) {
    if (ts_request_options_finish(&options->request) != TS_OK ||
        ts_server_choice_check(&options->table, &options->server) != TS_OK) {
        return ts_process_usage_error();
    }
    ts_status status = ts_server_choice_fetch(&options->table, &options->server);
    if (status != TS_OK) {
        return ts_process_model_error(status);
    }
    status = options->server.address == NULL ? require_template(options->server.engine.model) : TS_OK;
    return ts_process_exit_code(status == TS_OK ? chat(options) : status);
}

int ts_command_chat(int argc, char **argv) {
    chat_options options;
    declare_options(&options);
    int exit_code;
    if (!ts_options_read(&options.table, argc, argv, &exit_code)) {
        return exit_code;
    }
    ts_engine_options_set_up_log(&options.server.engine, "treespec");
    exit_code = run(&options);
    ts_access_unload(&options.server.access);
    ts_process_obey_signal();
    return exit_code;
}
