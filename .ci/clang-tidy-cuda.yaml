# For the .cu files. Also left out: advice for host C++ that does not suit kernels, macros whose arguments are names, and the analyzer,
# which follows one thread and so takes shared memory for uninitialised.
InheritParentConfig: true
Checks: >
  -bugprone-signed-bitwise, -bugprone-macro-parentheses, -misc-const-correctness, -misc-include-cleaner,
  -misc-non-private-member-variables-in-classes, -performance-enum-size, -portability-avoid-pragma-once,
  -portability-no-assembler, -readability-redundant-typename, -clang-analyzer-*
HeaderFileExtensions: [h, cuh]
HeaderFilterRegex: '\.cuh$'
