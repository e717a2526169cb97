"""Training in PyTorch: the demo target, and a DFlash drafter for any supported target. Serving needs none of it."""
