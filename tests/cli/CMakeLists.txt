foreach(name bench_kernels chat environment errors generate generate_chat health manual plan processes tokenize)
    treespec_python_test(cli_${name} tests/cli/test_${name}.py)
endforeach()
set_tests_properties(cli_plan PROPERTIES RUN_SERIAL ON) # it reads a GPU's free memory
treespec_python_test(cli_speculators tests/cli/test_speculators.py)
treespec_python_device_test(cli_targets tests/cli/test_targets.py)
treespec_python_device_test(cli_bench_step tests/cli/test_bench_step.py)

# A treespec with wrong kernels, for test_bench_kernels.py.
add_executable(treespec_broken broken_kernels.c $<TARGET_OBJECTS:treespec>)
target_link_libraries(treespec_broken PRIVATE $<TARGET_PROPERTY:treespec,LINK_LIBRARIES>)
foreach(operation matmul expert_matmul attention compact)
    target_link_options(treespec_broken PRIVATE LINKER:--wrap=ts_op_${operation})
endforeach()
set_target_properties(treespec_broken PROPERTIES
    OUTPUT_NAME treespec RUNTIME_OUTPUT_DIRECTORY ${CMAKE_RUNTIME_OUTPUT_DIRECTORY}/broken)
add_dependencies(treespec_broken treespec)
treespec_python_test(cli_serve tests/cli/test_serve.py)
treespec_python_device_test(cli_one_process tests/cli/test_one_process.py)
