"""The networks: backbones, heads, and the batch norm that they share."""
