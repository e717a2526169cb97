treespec_c_test(tree_check ts_tree_check)

# Each file runs twice: its tests on the GPU, and all the others. A run that skips them all shows as a skip.
foreach(name conformance drafter_script generate health lifecycle long_prompts projection verifier_refusals verifier_trees)
    set(pytest ${TREESPEC_PYTHON} -m pytest -q -p no:cacheprovider tests/service/test_${name}.py)
    treespec_test(service_${name}_cpu ${pytest} -k "not cuda")
    treespec_test(service_${name}_cuda ${pytest} -k cuda)
    set_tests_properties(service_${name}_cpu service_${name}_cuda PROPERTIES
        SKIP_REGULAR_EXPRESSION "\n[0-9]+ skipped(, [0-9]+ deselected)? in ")
endforeach()
