# Compiler settings for the whole project. They live here so that kernels/ also builds alone.
include_guard(GLOBAL)

set(TREESPEC_CUDA AUTO CACHE STRING "Build the CUDA kernels: ON, OFF, or AUTO for wherever nvcc is found")
set(TREESPEC_CUDA_ARCHITECTURES "80;90a-real;120-real" CACHE STRING "80 also gives PTX, which any later GPU compiles")
option(TREESPEC_SANITIZE "Build the C code with ASan and UBSan" OFF)

if(NOT CMAKE_BUILD_TYPE)
    set(CMAKE_BUILD_TYPE Release CACHE STRING "" FORCE)
endif()
set(CMAKE_C_STANDARD 11)
set(CMAKE_C_STANDARD_REQUIRED ON)
set(CMAKE_C_EXTENSIONS OFF)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)

# Without -ffp-contract=off, a compiler may round one expression differently in two copies of a loop, which would
# break the exactness rule.
set(treespec_c_flags -Wall -Wextra -Wshadow -Wstrict-prototypes -Wmissing-prototypes -Wvla -Werror -ffp-contract=off)
if(TREESPEC_SANITIZE)
    set(treespec_sanitizers -fsanitize=address,undefined -fno-sanitize-recover=all)
    list(APPEND treespec_c_flags ${treespec_sanitizers} -fno-omit-frame-pointer -g)
    add_link_options(${treespec_sanitizers})
endif()
add_compile_options("$<$<COMPILE_LANGUAGE:C>:${treespec_c_flags}>")
add_compile_definitions($<$<COMPILE_LANGUAGE:C>:_GNU_SOURCE>)

if(TREESPEC_CUDA STREQUAL "AUTO")
    include(CheckLanguage)
    check_language(CUDA)
    set(treespec_with_cuda ${CMAKE_CUDA_COMPILER})
else()
    set(treespec_with_cuda ${TREESPEC_CUDA})
endif()
if(treespec_with_cuda)
    enable_language(CUDA)
endif()
