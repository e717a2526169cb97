/* The commands of the treespec program. Each takes the words from its own name on, and returns the exit code. */
#ifndef TS_CLI_COMMANDS_H
#define TS_CLI_COMMANDS_H

#include "common/base/options.h"

int ts_command_bench(int argc, char **argv);
int ts_command_chat(int argc, char **argv);
int ts_command_generate(int argc, char **argv);
int ts_command_health(int argc, char **argv);
int ts_command_plan(int argc, char **argv);
int ts_command_serve(int argc, char **argv);
int ts_command_tokenize(int argc, char **argv);

typedef struct ts_command {
    const char *name; /* NULL ends a list */
    int (*run)(int argc, char **argv);
} ts_command;

/* Runs the command that argv[1] names, or answers `help` or --help from `options`. `noun` and `names` are for errors.
 */
int ts_command_choose(const ts_command *commands, const char *noun, const char *names, ts_options *options, int argc,
                      char **argv);

/* --parse-special, which generate and tokenize share. */
ts_option ts_parse_special_option(bool *value);

#endif
