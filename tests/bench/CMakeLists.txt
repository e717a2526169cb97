treespec_python_device_test(round_overhead tests/bench/test_round_overhead.py)
treespec_python_test(cli_bench_serve tests/cli/test_bench_serve.py)
treespec_python_device_test(serving_benchmarks tests/bench/test_serving_benchmarks.py)

# scripted_service(ROLE SOURCES... WRAP FUNCTIONS...): the real service, with some of its calls led elsewhere.
function(scripted_service role)
    cmake_parse_arguments(PARSE_ARGV 1 arg "" "" WRAP)
    add_executable(scripted_${role} random_weights.c ${arg_UNPARSED_ARGUMENTS} $<TARGET_OBJECTS:treespec-${role}>)
    target_link_libraries(scripted_${role} PRIVATE $<TARGET_PROPERTY:treespec-${role},LINK_LIBRARIES>)
    foreach(name ts_options_read ts_checkpoint_open ts_target_fingerprint ts_projection_identify ${arg_WRAP})
        target_link_options(scripted_${role} PRIVATE LINKER:--wrap=${name})
    endforeach()
    add_dependencies(scripted_${role} treespec-${role})
endfunction()

scripted_service(verifier scripted_verifier.c)
scripted_service(drafter scripted_drafter.c script.c WRAP ts_dflash_create ts_dflash_draft)
