/* treespec bench: chooses a benchmark. */
#include "cli/bench/kernels.h"
#include "cli/bench/serve.h"
#include "cli/bench/step.h"
#include "cli/commands.h"

static const ts_command BENCHMARKS[] = {
    {"kernels", ts_bench_kernels},
    {"serve", ts_bench_serve},
    {"step", ts_bench_step},
    {NULL, NULL},
};

int ts_command_bench(int argc, char **argv) {
    ts_options options = {.usage = "treespec bench kernels|step|serve [options]",
                          .about = "Measures speed.\n\n"
                                   "Benchmarks, each with its own --help:\n"
                                   "  kernels   check and time each kernel at Kimi K2.6's shapes\n"
                                   "  step      time one rank's share of a model's step, from its config alone\n"
                                   "  serve     load the services, with and without speculation"};
    return ts_command_choose(BENCHMARKS, "benchmark", "kernels, step or serve", &options, argc, argv);
}
