treespec_python_device_test(round_overhead tests/bench/test_round_overhead.py)
treespec_python_test(cli_bench_serve tests/cli/test_bench_serve.py)
treespec_python_device_test(serving_benchmarks tests/bench/test_serving_benchmarks.py)

# The real services, with the option --weights added.
foreach(role verifier drafter)
    add_executable(bench_${role} random_weights.c $<TARGET_OBJECTS:treespec-${role}>)
    target_link_libraries(bench_${role} PRIVATE $<TARGET_PROPERTY:treespec-${role},LINK_LIBRARIES>)
    foreach(name ts_options_read ts_checkpoint_open ts_target_fingerprint ts_projection_identify)
        target_link_options(bench_${role} PRIVATE LINKER:--wrap=${name})
    endforeach()
    add_dependencies(bench_${role} treespec-${role})
endforeach()
