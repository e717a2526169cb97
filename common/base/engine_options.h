/* The options that say which model runs and where, declared once for treespec and its two services. */
#ifndef TS_COMMON_BASE_ENGINE_OPTIONS_H
#define TS_COMMON_BASE_ENGINE_OPTIONS_H

#include "common/base/options.h"
#include "kernels/device.h"

#include <limits.h>

enum {
    TS_LOG_TEXT,
    TS_LOG_JSON,
};

/* The choices of an option that can decide for itself. */
typedef enum ts_switch {
    TS_SWITCH_AUTO,
    TS_SWITCH_ON,
    TS_SWITCH_OFF,
} ts_switch;
extern const char *const TS_SWITCH_NAMES[];

enum {
    TS_CACHE_AS_ACTIVATIONS,
    TS_CACHE_FP8,
};

/* What an operator may fix of how a drafter builds its trees. Zeros leave it to the drafter. */
typedef struct ts_draft_shape {
    int depth, width;
    const char *taps; /* a list, in place of the config's */
} ts_draft_shape;

typedef struct ts_engine_options {
    const char *model;
    const char *drafter;      /* once checked, NULL means no checkpoint of its own */
    const char *drafter_word; /* once checked: the name of a drafter that has no checkpoint, or NULL */
    ts_draft_shape draft_shape;
    int merge_lookup; /* a ts_switch */
    int one_process;  /* likewise */
    int ranks;
    int rank_timeout;     /* seconds */
    int all_reduce;       /* a ts_sum_way */
    int verifier_timeout; /* seconds */
    int device_choice;    /* read through ts_engine_options_device */
    int dtype_choice;     /* read through ts_engine_options_dtype */
    int threads;          /* 0 is auto */
    int gpu;
    int cache_tokens;    /* 0 is auto */
    int cache_dtype;     /* the target's */
    int cache_states;    /* 0 is auto */
    size_t memory_bytes; /* the most that a process may take of its device; 0 if there is no such limit */
    bool portable_kernels;
    bool sm120_limits;
    bool quiet;
    int log_format;
    int drafter_bits_choice;                               /* read through ts_engine_options_drafter_bits */
    char model_folder[PATH_MAX], drafter_folder[PATH_MAX]; /* what a Hugging Face name has been resolved to */
} ts_engine_options;

typedef enum ts_engine_role {
    TS_ROLE_VERIFIER = 1, /* also takes --ranks, --rank-timeout, --all-reduce, --cache-dtype and --cache-states */
    TS_ROLE_DRAFTER = 2,  /* also takes --verifier-timeout, --drafter-bits, --merge-lookup and the --draft options */
    TS_ROLE_BOTH = 3,     /* takes all those, and --one-process */
} ts_engine_role;

/* Sets the defaults, and adds --model, --drafter, --device, --dtype, --threads, --gpu, --cache-tokens, --memory,
 * --portable-kernels, --sm120-limits, --quiet, --log-format and the role's own options. */
void ts_engine_options_add(ts_options *options, ts_engine_options *engine, ts_engine_role role);

/* The same, but it adds only those of either role that `names` lists, in that order. NULL ends the list. */
void ts_engine_options_add_named(ts_options *options, ts_engine_options *engine, const char *const *names);

/* ts_log_setup, by --quiet and --log-format. */
void ts_engine_options_set_up_log(const ts_engine_options *engine, const char *program);

/* Call after parsing. Refuses a missing --model, and a model or drafter that is not a path on disk. */
ts_status ts_engine_options_check(ts_engine_options *engine);

/* Once checked: the checkpoint that holds the drafter's weights, which may be the target's; or NULL if it has none. */
const char *ts_engine_options_draft_weights(const ts_engine_options *engine);

ts_device_options ts_engine_options_device(const ts_engine_options *engine);

/* `natural` is what "auto" means: the device's natural_dtype. */
ts_dtype ts_engine_options_dtype(const ts_engine_options *engine, ts_dtype natural);

/* 16, 8 or 4, for a drafter with activations of that type. 16 is the weights as they are stored. */
int ts_engine_options_drafter_bits(const ts_engine_options *engine, ts_dtype activations);

/* What a model may take of `free_bytes` under --memory, which also counts the `runtime_bytes` that are in use already.
 */
size_t ts_engine_options_available(const ts_engine_options *engine, size_t free_bytes, size_t runtime_bytes);

/* Fails with TS_NOT_FOUND unless `path`, the value of --`option`, exists. */
ts_status ts_model_path_check(const char *option, const char *path);

#endif
