"""The networks: a file for each family of backbones, the heads, and the layers that they share."""
