"""Speed and memory beside other packages; run ``python -m benchmarks --help``."""
