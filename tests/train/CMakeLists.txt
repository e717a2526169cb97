# These need PyTorch, which only training uses.
foreach(name served mtp_agreement speculators_agreement vllm_agreement torch_models training transformers_agreement
             pretrained)
    treespec_python_test(train_${name} tests/train/test_${name}.py)
endforeach()
treespec_python_device_test(train_architectures tests/train/test_architectures.py)
treespec_python_device_test(train_formats tests/train/test_formats.py)
