cmake_minimum_required(VERSION 3.22)
project(treespec VERSION 0.1.0 LANGUAGES C)

option(TREESPEC_TESTS "Build the tests" ON)
set(TREESPEC_SHARED_DIR "" CACHE PATH "Folder that holds conformance/ and facts/; tests that need it skip without it")

include(kernels/settings.cmake)
set(CMAKE_RUNTIME_OUTPUT_DIRECTORY ${PROJECT_BINARY_DIR})
find_package(PkgConfig REQUIRED)

add_subdirectory(kernels)
if(TREESPEC_SANITIZE)
    # Outside the kernels, compiling instrumented code at -O3 takes longer than it saves.
    add_compile_options(-O1 -g1)
endif()

# treespec_library(NAME FOLDER LIBRARIES...): a static library of the C files in one folder, without its subfolders.
function(treespec_library name folder)
    file(GLOB sources CONFIGURE_DEPENDS ${folder}/*.c)
    add_library(${name} STATIC ${sources})
    target_link_libraries(${name} PUBLIC ${ARGN})
endfunction()

include(deploy/llguidance.cmake)
foreach(folder proto common verifier_svc drafter_svc both cli)
    add_subdirectory(${folder})
endforeach()
include(deploy/install.cmake)

if(TREESPEC_TESTS)
    enable_testing()
    add_subdirectory(tests)
endif()
