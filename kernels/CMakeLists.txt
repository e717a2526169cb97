cmake_minimum_required(VERSION 3.22)
if(CMAKE_SOURCE_DIR STREQUAL CMAKE_CURRENT_SOURCE_DIR)
    project(treespec_kernels LANGUAGES C)
    include(settings.cmake)
endif()

find_package(Threads REQUIRED)

file(GLOB host_sources CONFIGURE_DEPENDS base/*.c cpu/*.c profile/*.c runtime/*.c)
add_library(ts_kernels STATIC ${host_sources})
cmake_path(GET CMAKE_CURRENT_SOURCE_DIR PARENT_PATH include_root)
target_include_directories(ts_kernels PUBLIC ${include_root})
target_link_libraries(ts_kernels PUBLIC m Threads::Threads)
# Sanitizers would spend nearly all their time in these loops, which write only to their caller's stack. ASan still
# checks every access through their arguments, but lets their own sums stay in registers.
if(TREESPEC_SANITIZE STREQUAL "thread")
    set_property(SOURCE cpu/loops_avx2.c PROPERTY COMPILE_OPTIONS -fno-sanitize=thread)
elseif(TREESPEC_SANITIZE AND CMAKE_C_COMPILER_ID STREQUAL "GNU")
    set_property(SOURCE cpu/loops_avx2.c PROPERTY COMPILE_OPTIONS
        -fno-sanitize=undefined -fno-sanitize-address-use-after-scope --param=asan-stack=0)
endif()

if(CMAKE_CUDA_COMPILER_LOADED)
    # A .cu file's name must be unique, since nvcc keeps all intermediate files in one folder.
    file(GLOB_RECURSE cuda_sources CONFIGURE_DEPENDS cuda/*.cu)
    # This one takes longest to compile, so it starts first.
    list(PREPEND cuda_sources ${CMAKE_CURRENT_SOURCE_DIR}/cuda/gemm/matmul_tiles.cu)
    list(REMOVE_DUPLICATES cuda_sources)
    add_library(ts_cuda OBJECT ${cuda_sources})
    if(treespec_architectures MATCHES "90a")
        target_compile_definitions(ts_cuda PRIVATE TS_WITH_SM90A)
    endif()
    target_include_directories(ts_cuda PRIVATE ${include_root})
    set_target_properties(ts_cuda PROPERTIES CUDA_ARCHITECTURES "${treespec_architectures}")

    # CMake before 3.25.2 cannot ask nvcc for C++20 itself.
    # -fmad=false is CUDA's -ffp-contract=off: the kernels fuse only where they call fmaf. The intermediate files are
    # kept because a test reads each kernel's shared memory from the sm_120 ones.
    set(cubins ${CMAKE_CURRENT_BINARY_DIR}/cubins)
    file(MAKE_DIRECTORY ${cubins})
    target_compile_options(ts_cuda PRIVATE
        -std=c++20 -fmad=false -Werror=all-warnings -Xcompiler=-Wall,-Werror --keep --keep-dir=${cubins})

    find_package(CUDAToolkit REQUIRED)
    target_sources(ts_kernels PRIVATE $<TARGET_OBJECTS:ts_cuda>)
    target_compile_definitions(ts_kernels PRIVATE TS_WITH_CUDA)
    target_link_libraries(ts_kernels PUBLIC CUDA::cudart_static stdc++ ${CMAKE_DL_LIBS})
endif()
