/* Marks the few small functions that the CPU and CUDA kernels share as source. */
#ifndef TS_KERNELS_BASE_INLINE_H
#define TS_KERNELS_BASE_INLINE_H

#ifdef __CUDACC__
#define TS_INLINE static inline __host__ __device__
#else
#define TS_INLINE static inline
#endif

#endif
