// The tokens that a block of the recurrence takes: its run's steps, and then the way to each leaf of its tree. This
// reads only the batch's layout.
//
// The trunk is the path to the deepest leaf, and a leaf's fork is where its parent's path leaves that. Leaves go in the
// order of their forks, so one copy of the matrix, which moves down the trunk, spares nearly every repeat.
#pragma once

#include "kernels/cuda/delta/delta.cuh"

namespace ts_cuda {

// What a visit asks for, beside the token's output.
enum visit_duty {
    RETURNS_TO_FORK = 1, // first
    SKIPS_UPDATE = 2,    // as nothing follows a leaf
    KEEPS_FORK = 4,
    WRITES_OWN = 8,
    WRITES_SAVED = 16,
};

struct visit {
    int place : 26, duties : 6;
};

constexpr int NODE_BITS = 10;
static_assert(TS_MAX_TREE_NODES == 1 << NODE_BITS);

// The last `length` nodes of a leaf's path. They go on from the last fork if it `returns`, and otherwise from the
// parent of the leaf before.
struct branch {
    uint32_t leaf : NODE_BITS, length : NODE_BITS, fork_depth : NODE_BITS, returns : 1;
};

struct tree_layout {
    const ts_batch &batch;
    const ts_delta_run &run;

    __device__ const uint32_t *ancestors(int node) const {
        return batch.mask + (run.first_row + node) * TS_MASK_WORDS;
    }

    __device__ int depth(int node) const {
        return batch.rows[run.first_row + node].position - batch.rows[run.first_row].position;
    }

    // Of the last node that both paths have.
    __device__ int common_depth(int one, int other) const {
        int count = 0;
        for (int word = 0; word <= ts_min(one, other) / 32; word++) {
            count += __popc(ancestors(one)[word] & ancestors(other)[word]);
        }
        return count - 1;
    }
};

// In shared memory, which is free again once `plan` has returned.
struct branch_planner {
    uint32_t is_parent[TS_MASK_WORDS];
    uint32_t deepest; // its depth, and then its number
    int leaves;
    // A leaf's key is its fork's depth, its parent and its own number.
    uint32_t keys[TS_MAX_TREE_NODES], sorted[TS_MAX_TREE_NODES];

    // By the whole block. Returns how many visits there are.
    __device__ int plan(const tree_layout &tree, branch *out) {
        if (tree.run.nodes <= 1) {
            return tree.run.steps;
        }
        sort_leaves(tree);
        int total = 0;
        for (int index = threadIdx.x; index < leaves; index += blockDim.x) {
            const uint32_t key = sorted[index], before = index > 0 ? sorted[index - 1] : 0;
            const int in_hand = field(before, 1), shared_depth = tree.common_depth(in_hand, field(key, 1));
            const bool returns = shared_depth < tree.depth(in_hand);
            const int length = tree.depth(field(key, 0)) - (returns ? field(before, 2) : shared_depth);
            out[index] = {uint32_t(field(key, 0)), uint32_t(length), uint32_t(field(key, 2)), returns};
            total += length;
        }
        return tree.run.steps + reduce_block(total, add{}, 0);
    }

  private:
    __device__ static int field(uint32_t key, int from_last) {
        return int(key >> from_last * NODE_BITS) % TS_MAX_TREE_NODES;
    }

    __device__ void sort_leaves(const tree_layout &tree) {
        const int nodes = tree.run.nodes;
        if (threadIdx.x < TS_MASK_WORDS) {
            is_parent[threadIdx.x] = 0;
        } else if (threadIdx.x == TS_MASK_WORDS) {
            deepest = 0;
            leaves = 0;
        }
        __syncthreads();
        for (int node = 1 + threadIdx.x; node < nodes; node += blockDim.x) {
            atomicOr(&is_parent[tree.run.parents[node] / 32], 1U << tree.run.parents[node] % 32);
            atomicMax(&deepest, tree.depth(node) << NODE_BITS | node);
        }
        __syncthreads();
        for (int node = 1 + threadIdx.x; node < nodes; node += blockDim.x) {
            if ((is_parent[node / 32] >> node % 32 & 1) == 0) {
                const int parent = tree.run.parents[node];
                const int fork_depth = tree.common_depth(parent, field(deepest, 0));
                keys[atomicAdd(&leaves, 1)] = (fork_depth << NODE_BITS | parent) << NODE_BITS | node;
            }
        }
        __syncthreads();
        for (int index = threadIdx.x; index < leaves; index += blockDim.x) {
            int rank = 0;
            for (int other = 0; other < leaves; other++) {
                rank += int{keys[other] < keys[index]};
            }
            sorted[rank] = keys[index];
        }
        __syncthreads();
    }
};

// A thread's own. It must be asked in rising order.
struct itinerary {
    int next = 0, before_next = 0; // a branch, and the visits of those before it

    __device__ visit find(const tree_layout &tree, const branch *branches, int index) {
        const ts_delta_run &run = tree.run;
        if (index < run.steps) {
            return {index, (index + 1 == run.steps ? WRITES_OWN | KEEPS_FORK : 0) |
                               (run.saved != nullptr && index + 1 == run.saved_steps ? WRITES_SAVED : 0)};
        }
        for (; index - run.steps - before_next >= int(branches[next].length); next++) {
            before_next += branches[next].length;
        }
        const branch own = branches[next];
        const int taken = index - run.steps - before_next, left = int(own.length) - 1 - taken;
        const int depth = tree.depth(own.leaf) - left;
        return {ts_ancestor_at_depth(tree.ancestors(own.leaf), depth),
                (taken == 0 && own.returns ? RETURNS_TO_FORK : 0) | (left == 0 ? SKIPS_UPDATE : 0) |
                    (depth == int(own.fork_depth) ? KEEPS_FORK : 0)};
    }
};

} // namespace ts_cuda
