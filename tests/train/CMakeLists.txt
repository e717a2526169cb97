# These need PyTorch, which only training uses.
foreach(name torch_models training transformers_agreement)
    treespec_python_test(train_${name} tests/train/test_${name}.py)
endforeach()
