"""Quadrature, baselines, the optimiser and Wald tables, on plain arrays."""
