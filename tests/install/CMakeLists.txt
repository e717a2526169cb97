treespec_python_test(install tests/install/test_install.py)
treespec_isolated_test(quick_start tests/install/test_quick_start.py)
