/* The treespec program: chooses a command. */
#include "cli/commands.h"
#include "cli/process.h"
#include "common/base/log.h"
#include "common/base/options.h"

#include <string.h>

static const struct {
    const char *name;
    int (*run)(int argc, char **argv);
} COMMANDS[] = {
    {"generate", ts_command_generate},
    {"plan", ts_command_plan},
    {"serve", ts_command_serve},
    {"tokenize", ts_command_tokenize},
};

static const char ABOUT[] = "Serves a language model faster, with a tree of drafts, without changing a token.\n\n"
                            "Commands, each with its own --help:\n"
                            "  generate   continue a prompt\n"
                            "  serve      serve a model over gRPC\n"
                            "  plan       say whether a model fits the GPUs\n"
                            "  tokenize   turn text into token ids";

int main(int argc, char **argv) {
    ts_log_setup("treespec", false);
    if (argc > 1 && argv[1][0] != '-') {
        for (size_t i = 0; i < sizeof COMMANDS / sizeof *COMMANDS; i++) {
            if (strcmp(argv[1], COMMANDS[i].name) == 0) {
                return COMMANDS[i].run(argc - 1, argv + 1);
            }
        }
        ts_error_set("unknown command '%s'; see --help", argv[1]);
    } else {
        ts_options options = {.usage = "treespec COMMAND [options]", .about = ABOUT};
        int exit_code;
        if (!ts_options_read(&options, argc, argv, &exit_code)) {
            return exit_code;
        }
        ts_error_set("a command is needed: generate, serve, plan or tokenize; see --help");
    }
    return ts_process_usage_error();
}
