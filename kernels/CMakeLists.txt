cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    project(treespec_kernels LANGUAGES C)
    include(settings.cmake)
endif()

find_package(Threads REQUIRED)

add_library(ts_kernels STATIC
    arena.c collective.c counting.c cuda_sizing.c device.c dtype.c matrix.c ops.c probe.c status.c
    cpu/attention.c cpu/device.c cpu/logits.c cpu/loops_avx2.c cpu/loops_portable.c cpu/matmul.c cpu/routing.c
    cpu/rows.c cpu/threads.c cpu/transport.c cpu/trees.c)
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH include_root)
target_include_directories(ts_kernels PUBLIC ${include_root})
target_link_libraries(ts_kernels PUBLIC m Threads::Threads)

if(CMAKE_CUDA_COMPILER_LOADED)
    add_library(ts_cuda OBJECT
        cuda/attention.cu cuda/attention_tiles.cu cuda/device.cu cuda/graphs.cu cuda/logits.cu cuda/matmul.cu
        cuda/matmul_tiles.cu cuda/routing.cu cuda/rows.cu cuda/tiles.cu cuda/transport.cu cuda/trees.cu)
    target_include_directories(ts_cuda PRIVATE ${include_root})
    set_target_properties(ts_cuda PROPERTIES CUDA_STANDARD 20 CUDA_ARCHITECTURES "${treespec_architectures}")

    # -fmad=false is CUDA's -ffp-contract=off: the kernels fuse only where they call fmaf. The intermediate files are
    # kept because a test reads each kernel's shared memory from the sm_120 ones.
    set(cubins ${CMAKE_CURRENT_BINARY_DIR}/cubins)
    file(MAKE_DIRECTORY ${cubins})
    target_compile_options(ts_cuda PRIVATE
        -fmad=false -Werror=all-warnings -Xcompiler=-Wall,-Werror --keep --keep-dir=${cubins})

    find_package(CUDAToolkit REQUIRED)
    target_sources(ts_kernels PRIVATE $<TARGET_OBJECTS:ts_cuda>)
    target_compile_definitions(ts_kernels PRIVATE TS_WITH_CUDA)
    target_link_libraries(ts_kernels PUBLIC CUDA::cudart_static stdc++ ${CMAKE_DL_LIBS})
endif()
