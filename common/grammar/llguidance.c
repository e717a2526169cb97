#include "common/grammar/llguidance.h"

#include <dlfcn.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

static const char LIBRARY[] = "libllguidance.so";
static const char MAJOR_VERSION[] = "llguidance@1.";

enum {
    LEAST_MINOR_VERSION = 9
};

/* LlgConstraintInit, with room for a later version's members. */
typedef struct matcher_setup {
    const ts_llg_tokenizer *tokenizer;
    uint32_t buffer_log_level, stderr_log_level;
    bool forces_tokens, backtracks;
    uint64_t row_items, compile_fuel, mask_fuel, mask_items, lexer_states, grammar_size;
    bool precomputes_lexemes, verbose_errors;
    uint64_t spare[32];
} matcher_setup;

_Static_assert(sizeof(ts_llg_tokenizer_setup) == 96 && offsetof(matcher_setup, verbose_errors) == 73,
               "llguidance reads these structs");

static struct {
    pthread_once_t once;
    bool is_loaded;
    ts_llguidance functions;
    char problem[512];
} loaded = {.once = PTHREAD_ONCE_INIT};

bool ts_llguidance_find_helper(const char *name, char path[PATH_MAX]) {
    char folder[PATH_MAX];
    if (realpath("/proc/self/exe", folder) == NULL) {
        return false;
    }
    char *slash = strrchr(folder, '/');
    for (int level = 0; level < 2 && slash != NULL; level++, slash = strrchr(folder, '/')) {
        *slash = '\0';
        if (snprintf(path, PATH_MAX, "%s/libexec/treespec/%s", folder, name) < PATH_MAX && access(path, R_OK) == 0) {
            return true;
        }
    }
    return false;
}

static ts_status bind_functions(void *handle, const char *path, ts_llguidance *out) {
#define FUNCTION(prefix, name)                                                                                         \
    { "llg_" prefix #name, &out->name }
    const struct {
        const char *name;
        void *member;
    } functions[] = {
        FUNCTION("", get_version),
        FUNCTION("", new_tokenizer_v2),
        FUNCTION("", free_tokenizer),
        FUNCTION("", constraint_init_set_defaults),
        FUNCTION("", new_matcher),
        FUNCTION("", clone_matcher),
        FUNCTION("", free_matcher),
        FUNCTION("matcher_", get_error),
        FUNCTION("matcher_", is_accepting),
        FUNCTION("matcher_", compute_mask_into),
        FUNCTION("matcher_", compute_ff_tokens),
        FUNCTION("matcher_", validate_tokens),
        FUNCTION("matcher_", consume_token),
        FUNCTION("matcher_", rollback),
    };
#undef FUNCTION
    for (size_t i = 0; i < sizeof functions / sizeof *functions; i++) {
        void *address = dlsym(handle, functions[i].name);
        if (address == NULL) {
            return TS_FAIL(TS_UNSUPPORTED, "%s has no %s", path, functions[i].name);
        }
        memcpy(functions[i].member, &address, sizeof address);
    }
    const char *version = out->get_version();
    size_t prefix = strlen(MAJOR_VERSION);
    if (strncmp(version, MAJOR_VERSION, prefix) != 0 || strtol(version + prefix, NULL, 10) < LEAST_MINOR_VERSION) {
        return TS_FAIL(TS_UNSUPPORTED, "%s is %s", path, version);
    }
    return TS_OK;
}

ts_status ts_llguidance_open(const char *path, ts_llguidance *out) {
    void *handle = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (handle == NULL) {
        return TS_FAIL(TS_UNSUPPORTED, "%s", dlerror());
    }
    snprintf(out->path, sizeof out->path, "%s", path);
    ts_status status = bind_functions(handle, path, out);
    if (status != TS_OK) {
        dlclose(handle);
    }
    return status;
}

static void load_once(void) {
    char own[PATH_MAX];
    loaded.is_loaded = ts_llguidance_open(LIBRARY, &loaded.functions) == TS_OK ||
                       (ts_llguidance_find_helper(LIBRARY, own) && ts_llguidance_open(own, &loaded.functions) == TS_OK);
    snprintf(loaded.problem, sizeof loaded.problem, "%s", ts_error_message());
}

ts_status ts_llguidance_load(const ts_llguidance **out) {
    pthread_once(&loaded.once, load_once);
    *out = &loaded.functions;
    if (!loaded.is_loaded) {
        return TS_FAIL(
            TS_UNSUPPORTED,
            "schemas and grammars need llguidance 1.%d or a later 1.x, which this server lacks (%s); install "
            "its library, or build treespec again with -DTREESPEC_LLGUIDANCE=ON where pip can download it",
            LEAST_MINOR_VERSION, loaded.problem);
    }
    return TS_OK;
}

ts_llg_matcher *ts_llguidance_compile(const ts_llguidance *library, const ts_llg_tokenizer *tokenizer,
                                      const char *lark) {
    matcher_setup setup = {0};
    library->constraint_init_set_defaults(&setup, tokenizer);
    setup.stderr_log_level = 0;
    setup.verbose_errors = false; /* They would quote the output. */
    return library->new_matcher(&setup, "lark", lark);
}
