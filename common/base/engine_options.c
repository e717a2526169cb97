#include "common/base/engine_options.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>

enum {
    DTYPE_AUTO,
    DTYPE_F32,
    DTYPE_BF16,
};

static const char *const DEVICES[] = {
    [TS_DEVICE_AUTO] = "auto", [TS_DEVICE_CPU] = "cpu", [TS_DEVICE_CUDA] = "cuda", NULL};
static const char *const DTYPES[] = {[DTYPE_AUTO] = "auto", [DTYPE_F32] = "f32", [DTYPE_BF16] = "bf16", NULL};
static const char NO_DRAFTER[] = "none";

void ts_engine_options_add(ts_options *options, ts_engine_options *engine, ts_engine_role role) {
    *engine = (ts_engine_options){.drafter = NO_DRAFTER, .ranks = 1};
    ts_options_add(options, (ts_option){"model", "PATH", "the target: a Hugging Face folder or a KDTR model bundle",
                                        TS_OPTION_STRING, .to.string = &engine->model});
    if (role & TS_ROLE_DRAFTER) {
        ts_options_add(options, (ts_option){"drafter", "PATH|none", "a DFlash drafter; none is plain decoding",
                                            TS_OPTION_STRING, .to.string = &engine->drafter});
    }
    if (role & TS_ROLE_VERIFIER) {
        ts_options_add(options, (ts_option){"ranks", "N", "GPUs that share the target; only 1 is supported",
                                            TS_OPTION_INT, .to.integer = &engine->ranks, .min = 1, .max = 1024});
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
        {"portable-kernels", NULL, "use plain C loops on a CPU, the general kernels on a GPU", TS_OPTION_FLAG,
         .to.flag = &engine->portable_kernels},
        {"quiet", NULL, "log only errors", TS_OPTION_FLAG, .to.flag = &engine->quiet},
    };
    for (size_t i = 0; i < sizeof shared / sizeof *shared; i++) {
        ts_options_add(options, shared[i]);
    }
}

ts_status ts_model_path_check(const char *option, const char *path) {
    if (access(path, F_OK) != 0) {
        return TS_FAIL(TS_NOT_FOUND, "%s: %s; --%s takes a folder or a KDTR bundle on disk", path, strerror(errno),
                       option);
    }
    return TS_OK;
}

ts_status ts_engine_options_check(ts_engine_options *engine) {
    if (engine->model == NULL) {
        return TS_FAIL(TS_INVALID, "--model is required; see --help");
    }
    if (engine->ranks != 1) {
        return TS_FAIL(TS_UNSUPPORTED, "--ranks: %d ranks are not supported, only 1", engine->ranks);
    }
    if (engine->drafter != NULL && strcmp(engine->drafter, NO_DRAFTER) == 0) {
        engine->drafter = NULL;
    }
    TS_TRY(ts_model_path_check("model", engine->model));
    return engine->drafter != NULL ? ts_model_path_check("drafter", engine->drafter) : TS_OK;
}

ts_device_options ts_engine_options_device(const ts_engine_options *engine) {
    return (ts_device_options){.kind = (ts_device_kind)engine->device_choice,
                               .gpu = engine->gpu,
                               .threads = engine->threads,
                               .portable = engine->portable_kernels};
}

ts_dtype ts_engine_options_dtype(const ts_engine_options *engine, ts_dtype natural) {
    if (engine->dtype_choice == DTYPE_AUTO) {
        return natural;
    }
    return engine->dtype_choice == DTYPE_F32 ? TS_F32 : TS_BF16;
}
