/* treespec tokenize: the bytes of standard input, exactly as they are, to a JSON list of token ids. */
#include "cli/commands.h"
#include "cli/ids.h"
#include "cli/process.h"
#include "common/base/engine_options.h"
#include "common/hub/models.h"
#include "common/text/tokenizer.h"

#include <stdlib.h>

static ts_status print_tokens(const ts_tokenizer *tokenizer, bool parse_special) {
    ts_buffer text = {0};
    int32_t *ids = NULL;
    size_t count = 0;
    ts_status status = ts_process_read("-", &text);
    if (status == TS_OK) {
        status = ts_tokenizer_encode(tokenizer, text.data, text.bytes, parse_special, &ids, &count);
    }
    if (status == TS_OK) {
        status = ts_ids_print("[", ids, count, "]\n");
    }
    free(ids);
    ts_buffer_free(&text);
    return status;
}

int ts_command_tokenize(int argc, char **argv) {
    const char *model = NULL;
    bool parse_special = false;
    ts_options options = {.usage = "treespec tokenize MODEL [options] < TEXT",
                          .operand = "model",
                          .about =
                              "Prints the token ids of standard input as a JSON list. Nothing is added or stripped."};
    ts_options_add(&options, (ts_option){"model", "PATH", "a folder with tokenizer.json or tiktoken.model",
                                         TS_OPTION_STRING, .to.string = &model, .required = true});
    ts_options_add(&options, ts_parse_special_option(&parse_special));
    int exit_code;
    if (!ts_options_read(&options, argc, argv, &exit_code)) {
        return exit_code;
    }
    char folder[PATH_MAX];
    ts_status status = ts_hub_resolve_tokenizer(&model, folder);
    if (status != TS_OK) {
        return ts_process_model_error(status);
    }
    ts_tokenizer *tokenizer;
    status = ts_tokenizer_open(model, &tokenizer);
    if (status == TS_OK) {
        status = print_tokens(tokenizer, parse_special);
    }
    ts_tokenizer_close(tokenizer);
    return ts_process_exit_code(status);
}
