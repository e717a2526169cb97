/* Ties child processes to their parent's life: the services that treespec starts, and a verifier's other ranks. */
#ifndef TS_COMMON_BASE_FORKS_H
#define TS_COMMON_BASE_FORKS_H

#include <stdbool.h>
#include <sys/types.h>

/* In a new child: has it killed when `parent` ends. Returns false if that failed, or the parent is already gone. */
bool ts_fork_tie_to_parent(pid_t parent);

/* waitpid, until a deadline of ts_clock_seconds. Returns false if the child had nothing to report by then. */
bool ts_fork_await(pid_t child, int flags, double deadline, int *how);

#endif
