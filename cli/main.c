/* The treespec program: chooses a command. */
#include "cli/commands.h"
#include "common/base/log.h"

static const ts_command COMMANDS[] = {
    {"bench", ts_command_bench},       {"chat", ts_command_chat},
    {"generate", ts_command_generate}, {"health", ts_command_health},
    {"plan", ts_command_plan},         {"serve", ts_command_serve},
    {"tokenize", ts_command_tokenize}, {NULL, NULL},
};

static const char ABOUT[] = "Serves a language model faster, with a tree of drafts, without changing a token.\n\n"
                            "Commands, each with its own --help:\n"
                            "  chat       talk with a model in the terminal\n"
                            "  generate   continue a prompt\n"
                            "  serve      serve a model over gRPC and HTTP\n"
                            "  health     ask a running service whether it is ready\n"
                            "  plan       say whether a model fits the GPUs\n"
                            "  tokenize   turn text into token ids\n"
                            "  bench      time the kernels, a model's step, or the services under load\n"
                            "  help       show this, or a command's options";

int main(int argc, char **argv) {
    ts_log_setup("treespec", false);
    ts_options options = {.usage = "treespec COMMAND [options]", .about = ABOUT};
    return ts_command_choose(COMMANDS, "command", "chat, generate, serve, health, plan, tokenize or bench", &options,
                             argc, argv);
}
