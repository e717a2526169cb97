# These need PyTorch, which only training uses. A file whose tests were all skipped shows as a skip, not as a pass.
foreach(name torch_models training transformers_agreement)
    treespec_test(train_${name} ${TREESPEC_PYTHON} -m pytest -q tests/train/test_${name}.py)
    set_tests_properties(train_${name} PROPERTIES SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped in ")
endforeach()
