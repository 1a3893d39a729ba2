"""The same methods in PyTorch."""
