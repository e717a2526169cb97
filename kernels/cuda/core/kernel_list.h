/* Every CUDA kernel of the build, with its dynamic shared memory. It can be read on a machine with no GPU. */
#ifndef TS_KERNELS_CUDA_CORE_KERNEL_LIST_H
#define TS_KERNELS_CUDA_CORE_KERNEL_LIST_H

#ifdef __cplusplus
extern "C" {
#endif

enum {
    TS_MAX_SHARED_BYTES = 101376 /* a block's static and dynamic shared memory on sm_120, and on sm_86 and sm_89 */
};

typedef struct ts_cuda_kernel {
    const void *function;
    const char *source; /* the path of its .cu file */
    int dynamic_shared_bytes;
    const struct ts_cuda_kernel *next;
    int hopper_shared_bytes; /* what it is granted instead where Hopper's own paths are in use */
} ts_cuda_kernel;

const ts_cuda_kernel *ts_cuda_kernels(void);

#ifdef __cplusplus
}
#endif
#endif
