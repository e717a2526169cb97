set(seeds ${PROJECT_BINARY_DIR}/fuzz/seeds)
add_test(NAME write_fuzz_seeds COMMAND ${TREESPEC_PYTHON} -m tests.fuzz.seeds ${PROJECT_BINARY_DIR}/python ${seeds}
    WORKING_DIRECTORY ${PROJECT_SOURCE_DIR})
set_tests_properties(write_fuzz_seeds PROPERTIES FIXTURES_SETUP fuzz_seeds)

add_library(ts_fuzz STATIC fuzz.c)
target_link_libraries(ts_fuzz PUBLIC ts_kernels)
add_library(ts_fuzz_replay OBJECT replay.c)
target_link_libraries(ts_fuzz_replay PUBLIC ts_fuzz)

# fuzz_target(NAME LIBRARIES...): builds fuzz_NAME.c with libFuzzer, or in an ordinary build as a short test.
function(fuzz_target name)
    add_executable(fuzz_${name} fuzz_${name}.c)
    target_link_libraries(fuzz_${name} PRIVATE ts_fuzz ${ARGN})
    if(TREESPEC_FUZZ)
        target_link_options(fuzz_${name} PRIVATE -fsanitize=fuzzer)
    else()
        target_link_libraries(fuzz_${name} PRIVATE ts_fuzz_replay)
        treespec_test(fuzz_${name} $<TARGET_FILE:fuzz_${name}> ${seeds}/${name})
        set_tests_properties(fuzz_${name} PROPERTIES FIXTURES_REQUIRED fuzz_seeds)
    endif()
endfunction()

fuzz_target(tree_message ts_sound_trees ts_text PkgConfig::GRPC PkgConfig::PROTOBUF_C)
fuzz_target(safetensors ts_formats)
fuzz_target(kdtr ts_base)
fuzz_target(template ts_jinja)
fuzz_target(tokenizer ts_text)
target_link_options(fuzz_tokenizer PRIVATE LINKER:--wrap=ts_file_map,--wrap=ts_file_unmap,--wrap=ts_path_is_present)
