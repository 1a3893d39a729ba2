"""Layers that compute what PyTorch's do."""
