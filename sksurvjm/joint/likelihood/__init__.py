"""The joint log-likelihood of markers and events, and the search for its maximum.

A subject's likelihood integrates, over their random effects, the density of their measurements times that of
their events. In reading order:

- `_time_quadrature`: the points at which a hazard is summed into a cumulative hazard.
- `_integrands`: each subject's measurements, hazards and events, as the arrays that the kernels integrate.
- `_integration`: the quadrature and sampling rules for the random effects.
- `_log_likelihood`: the sum over subjects, with its gradient and observed information.
- `_onsets`: for an illness whose onset could go unseen, the sum over the times at which it may have begun.
- `_standardise`: starting values, and coordinates that do not depend on the data's units.
- `_objective`: the log-likelihood in those coordinates, less any penalty.
- `_warm_up` and `_maximise`: Newton's method, on samples of the subjects and then on all.

`extended` does the same for markers that wander, have a noise of their own, or act non-linearly.
"""
