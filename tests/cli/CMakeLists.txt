foreach(name errors generate plan processes tokenize)
    treespec_python_test(cli_${name} tests/cli/test_${name}.py)
endforeach()
