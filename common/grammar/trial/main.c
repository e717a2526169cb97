/* treespec-grammar-trial LIBRARY VOCABULARY: compiles the Lark grammar in the file on standard input and makes its
 * first mask, within the limits of trial.h. It exits with 0 whether or not the grammar is sound, and dies of a signal
 * at a limit.
 *
 * The tokens are stand-ins, which take no time to set up: the 256 bytes, an end token, and then empty ones. */
#include "common/grammar/llguidance.h"
#include "common/grammar/trial.h"

#include <pthread.h>
#include <stdlib.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    BYTE_TOKENS = 256,
    END_TOKEN = BYTE_TOKENS,
    NICENESS = 5, /* The services' steps come first. */
};

typedef struct trial {
    ts_llguidance library;
    const ts_llg_tokenizer *tokenizer;
    char *lark;
    uint32_t *mask;
    size_t mask_bytes;
} trial;

static size_t tokenize(const void *context, const uint8_t *text, size_t bytes, uint32_t *out, size_t room) {
    (void)context;
    for (size_t i = 0; i < bytes && i < room; i++) {
        out[i] = text[i];
    }
    return bytes;
}

static ts_llg_tokenizer *make_tokenizer(const ts_llguidance *library, uint32_t vocabulary) {
    uint8_t spellings[BYTE_TOKENS + 2] = {[END_TOKEN] = TS_LLG_ADDED_MARK, '$'};
    uint32_t *lengths = calloc(vocabulary, sizeof *lengths);
    if (lengths == NULL) {
        return NULL;
    }
    for (int token = 0; token < BYTE_TOKENS; token++) {
        spellings[token] = (uint8_t)token;
        lengths[token] = 1;
    }
    lengths[END_TOKEN] = 2;
    ts_llg_tokenizer_setup setup = {.struct_bytes = sizeof setup,
                                    .vocabulary = vocabulary,
                                    .end_token = END_TOKEN,
                                    .token_lengths = lengths,
                                    .token_bytes = spellings,
                                    .tokenize = tokenize,
                                    .slices = &(const char *){NULL}};
    char error[256];
    ts_llg_tokenizer *tokenizer = library->new_tokenizer_v2(&setup, error, sizeof error);
    free(lengths);
    return tokenizer;
}

/* Terminated, or NULL. */
static char *read_input(void) {
    struct stat file;
    char *text = fstat(STDIN_FILENO, &file) == 0 ? calloc((size_t)file.st_size + 1, 1) : NULL;
    if (text != NULL && pread(STDIN_FILENO, text, (size_t)file.st_size, 0) != file.st_size) {
        free(text);
        return NULL;
    }
    return text;
}

/* A lower limit that the process has already stays. */
static bool limit(int resource, rlim_t most) {
    struct rlimit now;
    if (getrlimit(resource, &now) != 0) {
        return false;
    }
    most = most < now.rlim_max ? most : now.rlim_max;
    return setrlimit(resource, &(struct rlimit){most, most}) == 0;
}

static void *compile(void *context) {
    const trial *self = context;
    ts_llg_matcher *matcher = ts_llguidance_compile(&self->library, self->tokenizer, self->lark);
    self->library.compute_mask_into(matcher, self->mask, self->mask_bytes);
    return NULL;
}

int main(int argc, char **argv) {
    static trial self;
    if (argc != 3 || !limit(RLIMIT_CORE, 0) || !limit(RLIMIT_CPU, TS_TRIAL_SECONDS) ||
        !limit(RLIMIT_AS, (rlim_t)TS_TRIAL_MEMORY_MIB << 20) || ts_llguidance_open(argv[1], &self.library) != TS_OK) {
        return EXIT_FAILURE;
    }
    setpriority(PRIO_PROCESS, 0, getpriority(PRIO_PROCESS, 0) + NICENESS);
    uint32_t vocabulary = (uint32_t)strtoul(argv[2], NULL, 10);
    vocabulary = vocabulary > END_TOKEN ? vocabulary : END_TOKEN + 1;
    self.tokenizer = make_tokenizer(&self.library, vocabulary);
    self.lark = read_input();
    self.mask_bytes = (vocabulary + 31) / 32 * sizeof *self.mask;
    self.mask = malloc(self.mask_bytes);

    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, (size_t)TS_TRIAL_STACK_MIB << 20);
    pthread_t thread;
    bool ran = self.tokenizer != NULL && self.lark != NULL && self.mask != NULL &&
               pthread_create(&thread, &attributes, compile, &self) == 0 && pthread_join(thread, NULL) == 0;
    return ran ? EXIT_SUCCESS : EXIT_FAILURE;
}
