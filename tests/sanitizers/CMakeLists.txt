add_executable(race race.c)
target_link_libraries(race PRIVATE ts_grpc)

# The shell hides the exit code, so only the report can fail this command.
if(TREESPEC_SANITIZE STREQUAL "thread")
    treespec_test(races_are_reported sh -c "\"$0\" race || true" $<TARGET_FILE:race>)
    set_tests_properties(races_are_reported PROPERTIES PASS_REGULAR_EXPRESSION "data race.*on_shutdown.*this test fails")
endif()

# Whole services would spend most of their time under ASan in the AVX2 loops, so the programs link a plain copy ahead of
# the library's. The C tests of the kernels and the models keep the checked one.
if(TREESPEC_SANITIZE AND NOT TREESPEC_SANITIZE STREQUAL "thread")
    add_library(ts_plain_loops OBJECT ${PROJECT_SOURCE_DIR}/kernels/cpu/loops_avx2.c)
    target_include_directories(ts_plain_loops PRIVATE ${PROJECT_SOURCE_DIR})
    target_compile_options(ts_plain_loops PRIVATE -O3 -fno-sanitize=all)
    foreach(program treespec treespec-drafter treespec-verifier)
        target_link_libraries(${program} PRIVATE ts_plain_loops)
    endforeach()
endif()
