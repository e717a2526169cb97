#include "common/base/engine_options.h"

#include "common/base/log.h"
#include "common/base/suggestion.h"
#include "kernels/collective.h"
#include "kernels/ops.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    MAX_DRAFT_DEPTH = 32
};

enum {
    DTYPE_AUTO,
    DTYPE_F32,
    DTYPE_BF16,
};

enum {
    BITS_AUTO,
    BITS_16,
    BITS_8,
    BITS_4,
};

const char *const TS_SWITCH_NAMES[] = {[TS_SWITCH_AUTO] = "auto", [TS_SWITCH_ON] = "on", [TS_SWITCH_OFF] = "off", NULL};

static const char *const DEVICES[] = {
    [TS_DEVICE_AUTO] = "auto", [TS_DEVICE_CPU] = "cpu", [TS_DEVICE_CUDA] = "cuda", NULL};
static const char *const DTYPES[] = {[DTYPE_AUTO] = "auto", [DTYPE_F32] = "f32", [DTYPE_BF16] = "bf16", NULL};
static const char *const CACHE_DTYPES[] = {[TS_CACHE_AS_ACTIVATIONS] = "auto", [TS_CACHE_FP8] = "fp8", NULL};
static const char *const BITS[] = {[BITS_AUTO] = "auto", [BITS_16] = "16", [BITS_8] = "8", [BITS_4] = "4", NULL};
static const char *const LOG_FORMATS[] = {[TS_LOG_TEXT] = "text", [TS_LOG_JSON] = "json", NULL};
static const char NO_DRAFTER[] = "none";
static const char LOOKUP_DRAFTER[] = "lookup";
static const char MTP_DRAFTER[] = "mtp";

static void add_draft_shape(ts_options *options, ts_draft_shape *shape) {
    ts_options_add(options,
                   (ts_option){"draft-depth", "N", "the most passes of EAGLE-3, MTP or a small model in a round",
                               TS_OPTION_INT, .to.integer = &shape->depth, .min = 1, .max = MAX_DRAFT_DEPTH,
                               .allows_auto = true});
    ts_options_add(options, (ts_option){"draft-width", "N", "nodes that get children at each depth; 1 drafts a chain",
                                        TS_OPTION_INT, .to.integer = &shape->width, .min = 1, .max = TS_MAX_FRONTIER,
                                        .allows_auto = true});
    ts_options_add(options,
                   (ts_option){"draft-taps", "LIST", "the layers whose outputs EAGLE-3 reads, if not its config's",
                               TS_OPTION_STRING, .to.string = &shape->taps});
}

void ts_engine_options_add(ts_options *options, ts_engine_options *engine, ts_engine_role role) {
    *engine = (ts_engine_options){.drafter = LOOKUP_DRAFTER, .ranks = 1, .rank_timeout = 30, .verifier_timeout = 60};
    ts_options_add(options,
                   (ts_option){"model", "PATH", "the target: a Hugging Face name or folder, or a KDTR model bundle",
                               TS_OPTION_STRING, .to.string = &engine->model});
    const char *drafter_help = role == TS_ROLE_VERIFIER
                                   ? "a drafter, whose fc then shrinks the features sent"
                                   : "a drafter or a small model; mtp is the target's own head, lookup uses repeats";
    ts_options_add(options, (ts_option){"drafter", "PATH|mtp|lookup|none", drafter_help, TS_OPTION_STRING,
                                        .to.string = &engine->drafter});
    if (role & TS_ROLE_VERIFIER) {
        ts_options_add(options, (ts_option){"ranks", "N", "processes that share the target, one a GPU", TS_OPTION_INT,
                                            .to.integer = &engine->ranks, .min = 1, .max = TS_MAX_RANKS});
        ts_options_add(options,
                       (ts_option){"rank-timeout", "SECONDS", "how long a rank may keep the others waiting",
                                   TS_OPTION_INT, .to.integer = &engine->rank_timeout, .min = 1, .max = 86400});
        ts_options_add(options,
                       (ts_option){"all-reduce", NULL, "how the ranks' sums travel; auto times each way",
                                   TS_OPTION_CHOICE, .to.integer = &engine->all_reduce, .choices = TS_SUM_WAY_NAMES});
        ts_options_add(options,
                       (ts_option){"cache-dtype", NULL, "the target's keys and values; auto is --dtype",
                                   TS_OPTION_CHOICE, .to.integer = &engine->cache_dtype, .choices = CACHE_DTYPES});
        ts_options_add(options,
                       (ts_option){"cache-states", "N", "a recurrent target's states, for sequences and cached prompts",
                                   TS_OPTION_INT, .to.integer = &engine->cache_states, .min = 2, .max = 1 << 20,
                                   .allows_auto = true});
    }
    if (role & TS_ROLE_DRAFTER) {
        ts_options_add(options,
                       (ts_option){"verifier-timeout", "SECONDS",
                                   "how long the verifier may be silent while it owes an answer", TS_OPTION_INT,
                                   .to.integer = &engine->verifier_timeout, .min = 1, .max = 86400});
        ts_options_add(options,
                       (ts_option){"drafter-bits", NULL, "quantise the drafter as it loads; 16 is as stored",
                                   TS_OPTION_CHOICE, .to.integer = &engine->drafter_bits_choice, .choices = BITS});
        add_draft_shape(options, &engine->draft_shape);
        ts_options_add(options,
                       (ts_option){"merge-lookup", NULL,
                                   "add repeats to a drafter's trees; auto does under --budget auto", TS_OPTION_CHOICE,
                                   .to.integer = &engine->merge_lookup, .choices = TS_SWITCH_NAMES});
    }
    if (role == TS_ROLE_BOTH) {
        ts_options_add(options,
                       (ts_option){"one-process", NULL, "run both services in one; auto does if they share a GPU",
                                   TS_OPTION_CHOICE, .to.integer = &engine->one_process, .choices = TS_SWITCH_NAMES});
    }
    const ts_option shared[] = {
        {"device", NULL, "auto is CUDA if a GPU answers", TS_OPTION_CHOICE, .to.integer = &engine->device_choice,
         .choices = DEVICES},
        {"dtype", NULL, "the type of activations and the cache", TS_OPTION_CHOICE, .to.integer = &engine->dtype_choice,
         .choices = DTYPES},
        {"threads", "N", "CPU threads", TS_OPTION_INT, .to.integer = &engine->threads, .min = 1, .max = 1024,
         .allows_auto = true},
        {"gpu", "N", "the CUDA device's index", TS_OPTION_INT, .to.integer = &engine->gpu, .min = 0, .max = 1023},
        {"cache-tokens", "N", "tokens that the KV cache holds", TS_OPTION_INT, .to.integer = &engine->cache_tokens,
         .min = 1, .max = 1 << 30, .allows_auto = true},
        {"memory", "SIZE", "the most that a process may take of its device, such as 80GiB", TS_OPTION_SIZE,
         .to.size = &engine->memory_bytes, .min = 1},
        {"portable-kernels", NULL, "use plain C loops on a CPU, the general kernels on a GPU", TS_OPTION_FLAG,
         .to.flag = &engine->portable_kernels},
        {"sm120-limits", NULL, "on a Hopper GPU, use only the paths that an sm_120 GPU has", TS_OPTION_FLAG,
         .to.flag = &engine->sm120_limits},
        {"quiet", NULL, "log only errors", TS_OPTION_FLAG, .to.flag = &engine->quiet},
        {"log-format", NULL, "json writes each line of the log as an object", TS_OPTION_CHOICE,
         .to.integer = &engine->log_format, .choices = LOG_FORMATS},
    };
    for (size_t i = 0; i < sizeof shared / sizeof *shared; i++) {
        ts_options_add(options, shared[i]);
    }
}

void ts_engine_options_add_named(ts_options *options, ts_engine_options *engine, const char *const *names) {
    ts_options all = {0};
    ts_engine_options_add(&all, engine, TS_ROLE_BOTH);
    for (; *names != NULL; names++) {
        ts_options_add(options, *ts_options_find(&all, *names, strlen(*names)));
    }
}

void ts_engine_options_set_up_log(const ts_engine_options *engine, const char *program) {
    ts_log_setup(program, engine->quiet);
    ts_log_use_json(engine->log_format == TS_LOG_JSON);
}

ts_status ts_model_path_check(const char *option, const char *path) {
    if (access(path, F_OK) != 0) {
        return TS_FAIL(TS_NOT_FOUND,
                       "%s: %s; --%s takes a folder, a KDTR bundle or a Hugging Face name such as Qwen/Qwen3-8B", path,
                       strerror(errno), option);
    }
    return TS_OK;
}

static ts_status check_drafter_path(const char *path) {
    ts_status status = ts_model_path_check("drafter", path);
    ts_suggestion meant = {.typed = path, .bytes = strlen(path)};
    ts_suggestion_consider(&meant, LOOKUP_DRAFTER);
    ts_suggestion_consider(&meant, MTP_DRAFTER);
    ts_suggestion_consider(&meant, NO_DRAFTER);
    return status != TS_OK && meant.best != NULL
               ? TS_FAIL(status, "%s; did you mean %s?", ts_error_message(), meant.best)
               : status;
}

ts_status ts_engine_options_check(ts_engine_options *engine) {
    if (engine->model == NULL) {
        return TS_FAIL(TS_INVALID, "--model is required; see --help");
    }
    if (engine->one_process == TS_SWITCH_ON && engine->ranks > 1) {
        return TS_FAIL(TS_INVALID, "--one-process on needs a verifier of one rank, not %d", engine->ranks);
    }
    if (engine->drafter != NULL && strcmp(engine->drafter, LOOKUP_DRAFTER) == 0) {
        engine->drafter_word = LOOKUP_DRAFTER;
        engine->drafter = NULL;
    } else if (engine->drafter != NULL && strcmp(engine->drafter, MTP_DRAFTER) == 0 && access(MTP_DRAFTER, F_OK) != 0) {
        engine->drafter_word = MTP_DRAFTER; /* A folder of that name is a drafter like any other. */
        engine->drafter = NULL;
    } else if (engine->drafter != NULL && strcmp(engine->drafter, NO_DRAFTER) == 0) {
        engine->drafter = NULL;
    }
    TS_TRY(ts_model_path_check("model", engine->model));
    return engine->drafter != NULL ? check_drafter_path(engine->drafter) : TS_OK;
}

const char *ts_engine_options_draft_weights(const ts_engine_options *engine) {
    return engine->drafter_word == MTP_DRAFTER ? engine->model : engine->drafter;
}

ts_device_options ts_engine_options_device(const ts_engine_options *engine) {
    return (ts_device_options){.kind = (ts_device_kind)engine->device_choice,
                               .gpu = engine->gpu,
                               .threads = engine->threads,
                               .portable = engine->portable_kernels,
                               .sm120_limits = engine->sm120_limits};
}

ts_dtype ts_engine_options_dtype(const ts_engine_options *engine, ts_dtype natural) {
    if (engine->dtype_choice == DTYPE_AUTO) {
        return natural;
    }
    return engine->dtype_choice == DTYPE_F32 ? TS_F32 : TS_BF16;
}

int ts_engine_options_drafter_bits(const ts_engine_options *engine, ts_dtype activations) {
    /* Float32 is for matching references, so it is left exact. docs/drafters.md has the figures behind the rest. */
    const int bits[] = {[BITS_AUTO] = activations == TS_F32 ? 16 : 4, [BITS_16] = 16, [BITS_8] = 8, [BITS_4] = 4};
    return bits[engine->drafter_bits_choice];
}

size_t ts_engine_options_available(const ts_engine_options *engine, size_t free_bytes, size_t runtime_bytes) {
    size_t allowed = engine->memory_bytes > runtime_bytes ? engine->memory_bytes - runtime_bytes : 0;
    return engine->memory_bytes > 0 && allowed < free_bytes ? allowed : free_bytes;
}
