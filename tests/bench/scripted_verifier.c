/* The real verifier service, which can also run on random weights. */
#include "tests/bench/wrap.h"

WRAP(bool, ts_options_read, ts_options *options, int argc, char *const *argv, int *exit_code) {
    ts_random_weights_options_add(options);
    return __real_ts_options_read(options, argc, argv, exit_code);
}
