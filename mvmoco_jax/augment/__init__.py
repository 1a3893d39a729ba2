"""Augmentation on the device, with torchvision's semantics.

Operations take one float32 image `[channels, height, width]` with values in 0-1. Channels come
first so that the colour work runs along whole rows of pixels.
"""
