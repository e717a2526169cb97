foreach(name errors generate plan processes tokenize)
    treespec_test(cli_${name} ${TREESPEC_PYTHON} -m pytest -q tests/cli/test_${name}.py)
endforeach()
