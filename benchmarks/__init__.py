"""Speed and memory, beside PyTorch. Run `python -m benchmarks --help`."""
