"""The simulation study; run ``python -m validation --help``."""
