/* treespec bench kernels. */
#ifndef TS_CLI_BENCH_KERNELS_H
#define TS_CLI_BENCH_KERNELS_H

/* Takes the words from "kernels" on, and returns the exit code. */
int ts_bench_kernels(int argc, char **argv);

#endif
