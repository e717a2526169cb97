#include "tests/property/property.h"

#include "common/base/options.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static uint64_t seed = 1;
static uint64_t times = 1;
static uint64_t running_case;

void choose_seed(int argc, char **argv) {
    if (argc > 3 || (argc > 1 && !ts_parse_decimal(argv[1], strlen(argv[1]), UINT64_MAX, &seed)) ||
        (argc > 2 && !ts_parse_decimal(argv[2], strlen(argv[2]), UINT32_MAX, &times)) || times == 0) {
        fprintf(stderr, "Usage: %s [SEED [TIMES]]\n", argv[0]);
        exit(2);
    }
    fprintf(stderr, "seed %" PRIu64 "\n", seed);
}

void try_cases(int cases, void (*property)(dice *random)) {
    dice seeds = {seed};
    for (running_case = 0; running_case < times * cases; running_case++) {
        property(&(dice){roll_bits(&seeds)});
    }
}

void fail_property(const char *file, int line, const char *what) {
    fail_msg("%s:%d: with seed %" PRIu64 ", in case %" PRIu64 ": %s", file, line, seed, running_case, what);
    abort();
}
