"""NumPy references for treespec's kernels and models, and the generators of the data that its tests read."""
