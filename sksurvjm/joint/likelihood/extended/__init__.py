"""The likelihood of markers that wander, have a noise of their own in each subject, or act non-linearly.

The main kernels need a log hazard that is linear in a few random effects, and a noise of known size. Without
those, a subject's integral is taken in three steps, over the vector ``t = (1, v, u)`` of standard normals.
The *noise levels* `v` set the subject's own residual standard deviations. `u` holds the other random effects,
and the normals behind each Brownian motion's knots.

- `_measurements`: given the noise levels `v`, the Gaussian measurements are a quadratic in `t`. Quadrature in
  `v` makes the posterior a mixture, with one *component* for each node.
- `_posterior`: the hazards are replaced by their quadratic approximation at the mode, which makes each
  component normal. Nodes drawn from it are weighted by what the approximation left out.
- `_scores`: the gradient is the posterior mean of the complete-data score.

`_arrays` lays out the data, `_rules` gives the nodes, `_log_likelihood` sums over a cohort, and `_search`
finds the maximum.
"""
