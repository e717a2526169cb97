/* The options that shape a request, besides its prompt. generate and chat share them. */
#ifndef TS_CLI_REQUEST_OPTIONS_H
#define TS_CLI_REQUEST_OPTIONS_H

#include "cli/sampling_options.h"
#include "common/rpc/messages/generate_messages.h"

typedef struct ts_request_options {
    const char *system;
    bool no_thinking;
    int max_tokens; /* -1 leaves it to the server */
    ts_sampling_options sampling;
    int budget; /* -1 is auto */
    ts_option_strings stop_words;
    ts_rpc_text stops[TS_MAX_OPTION_REPEATS];
    bool ignore_end_tokens;
    float timeout; /* seconds; 0 is none */
} ts_request_options;

/* Sets the defaults, and declares the options. */
void ts_request_options_add(ts_options *table, ts_request_options *to);

/* After parsing. Fails with TS_INVALID, naming the option and its value. */
ts_status ts_request_options_finish(ts_request_options *options);

/* A request with no prompt yet. It points into the options. */
ts_generate_request ts_request_from_options(const ts_request_options *options);

#endif
