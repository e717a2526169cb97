/* The command line's options for a request's sampling parameters. */
#ifndef TS_CLI_SAMPLING_OPTIONS_H
#define TS_CLI_SAMPLING_OPTIONS_H

#include "common/base/options.h"
#include "common/batch/sampling.h"

typedef struct ts_sampling_options {
    ts_sampling values; /* whole after ts_sampling_options_finish; it points into this struct */
    int top_k;
    ts_option_strings bias_words;
    ts_logit_bias biases[TS_MAX_OPTION_REPEATS];
} ts_sampling_options;

/* Sets the defaults, which ask for nothing, and declares the options. */
void ts_sampling_options_add(ts_options *table, ts_sampling_options *to);

/* After parsing. Fails with TS_INVALID, naming the option and its value. */
ts_status ts_sampling_options_finish(ts_sampling_options *options);

#endif
