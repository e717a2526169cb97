foreach(name errors generate plan processes tokenize)
    treespec_python_test(cli_${name} tests/cli/test_${name}.py)
endforeach()
set_tests_properties(cli_plan PROPERTIES RUN_SERIAL ON) # it reads a GPU's free memory
