"""Starting from pretrained weights: where they come from, and the files that hold them."""
