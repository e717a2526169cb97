/* treespec bench step: one rank's real engine step, prefill and the drafter's round, from configs alone. */
#ifndef TS_CLI_BENCH_STEP_H
#define TS_CLI_BENCH_STEP_H

/* Takes the words from "step" on, and gives the exit code. */
int ts_bench_step(int argc, char **argv);

#endif
