/* Link-time wrapping, by which the benchmarks' copies of the services differ from the real ones. */
#ifndef TS_TESTS_BENCH_WRAP_H
#define TS_TESTS_BENCH_WRAP_H

#include "common/base/options.h"

/* Opens the function that the linker's --wrap=name puts in the place of `name`, which stays callable as __real_name. */
#define WRAP(type, name, ...)                                                                                          \
    type __real_##name(__VA_ARGS__);                                                                                   \
    type __wrap_##name(__VA_ARGS__);                                                                                   \
    type __wrap_##name(__VA_ARGS__)

/* Declares --weights. */
void ts_random_weights_options_add(ts_options *options);

#endif
