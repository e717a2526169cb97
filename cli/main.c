/* The treespec program: chooses a command. */
#include "cli/commands.h"
#include "cli/process.h"
#include "common/base/log.h"
#include "common/base/options.h"

#include <string.h>

static const ts_command COMMANDS[] = {
    {"bench", ts_command_bench},
    {"generate", ts_command_generate},
    {"health", ts_command_health},
    {"plan", ts_command_plan},
    {"serve", ts_command_serve},
    {"tokenize", ts_command_tokenize},
    {NULL, NULL},
};

static const char ABOUT[] = "Serves a language model faster, with a tree of drafts, without changing a token.\n\n"
                            "Commands, each with its own --help:\n"
                            "  generate   continue a prompt\n"
                            "  serve      serve a model over gRPC and HTTP\n"
                            "  health     ask a running service whether it is ready\n"
                            "  plan       say whether a model fits the GPUs\n"
                            "  tokenize   turn text into token ids\n"
                            "  bench      time the kernels, a model's step, or the services under load";

int ts_command_choose(const ts_command *commands, const char *noun, const char *names, ts_options *options, int argc,
                      char **argv) {
    if (argc > 1 && argv[1][0] != '-') {
        for (const ts_command *command = commands; command->name != NULL; command++) {
            if (strcmp(argv[1], command->name) == 0) {
                return command->run(argc - 1, argv + 1);
            }
        }
        ts_error_set("unknown %s '%s'; see --help", noun, argv[1]);
    } else {
        int exit_code;
        if (!ts_options_read(options, argc, argv, &exit_code)) {
            return exit_code;
        }
        ts_error_set("a %s is needed: %s; see --help", noun, names);
    }
    return ts_process_usage_error();
}

int main(int argc, char **argv) {
    ts_log_setup("treespec", false);
    ts_options options = {.usage = "treespec COMMAND [options]", .about = ABOUT};
    return ts_command_choose(COMMANDS, "command", "generate, serve, health, plan, tokenize or bench", &options, argc,
                             argv);
}
