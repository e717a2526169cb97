/* What the commands share. Each command has a file of its own. */
#include "cli/commands.h"

#include "cli/process.h"
#include "common/base/suggestion.h"

#include <string.h>

static void refuse_unknown(const ts_command *commands, const char *noun, const char *word) {
    ts_suggestion meant = {.typed = word, .bytes = strlen(word)};
    for (const ts_command *command = commands; command->name != NULL; command++) {
        ts_suggestion_consider(&meant, command->name);
    }
    ts_suggestion_consider(&meant, "help");
    if (meant.best != NULL) {
        ts_error_set("unknown %s '%s'; did you mean %s?", noun, word, meant.best);
    } else {
        ts_error_set("unknown %s '%s'; see --help", noun, word);
    }
}

int ts_command_choose(const ts_command *commands, const char *noun, const char *names, ts_options *options, int argc,
                      char **argv) {
    /* `help WORDS` is `WORDS --help`. */
    while (argc > 1 && strcmp(argv[1], "help") == 0) {
        memmove((void *)&argv[1], (void *)&argv[2], (size_t)(argc - 2) * sizeof *argv);
        argv[argc - 1] = (char *)"--help";
    }
    if (argc > 1 && argv[1][0] != '-') {
        for (const ts_command *command = commands; command->name != NULL; command++) {
            if (strcmp(argv[1], command->name) == 0) {
                return command->run(argc - 1, argv + 1);
            }
        }
        refuse_unknown(commands, noun, argv[1]);
    } else {
        int exit_code;
        if (!ts_options_read(options, argc, argv, &exit_code)) {
            return exit_code;
        }
        ts_error_set("a %s is needed: %s; see --help", noun, names);
    }
    return ts_process_usage_error();
}

ts_option ts_parse_special_option(bool *value) {
    return (ts_option){"parse-special", NULL, "read spellings such as <|im_end|> as those tokens, not as text",
                       TS_OPTION_FLAG, .to.flag = value};
}
