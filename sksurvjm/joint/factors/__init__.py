"""Joint models of many markers, whose random effects are correlated through a few shared factors.

Given the factors, the markers are independent, so each Gaussian marker integrates out by itself. What is left
is a normal prior, each subject's own, for the few coefficients that the hazards and the other markers have.
The usual kernels integrate over those.

- `_layout` says which coefficients belong to which marker, and what the kernels are left with.
- `_posterior` integrates out the Gaussian markers, and differentiates that step.
- `_log_likelihood` adds up the subjects, and `_maximise` fits.
"""
