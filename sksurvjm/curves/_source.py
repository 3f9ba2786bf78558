"""What the result of `observed_curves` and `adjusted_curves` needs from the method behind it."""

from collections.abc import Sequence
from typing import Protocol

from sksurvjm.curves._log_rank import LogRankTest
from sksurvjm.numerics import Array


class CurveSource(Protocol):
    """The curves of some groups, which are numbered from 0. No time is before the landmark."""

    @property
    def predicted(self) -> bool:
        """Whether each time costs a prediction for every subject, so that a curve is read at few."""

    def values(self, group: int, times: Array) -> Array:
        """Return a group's curve, with NaN where it is not known."""

    def knots(self, group: int) -> tuple[Array, bool]:
        """Return the times at which a curve changes or ends, and whether it is a step function."""

    def covariance(self, groups: Sequence[int], times: Array, weights: Array | None) -> tuple[Array, Array]:
        """Return the groups' covariance at each time, or that of weighted sums over the times.

        `weights` has a column for each sum. The result has the shape (n_times or n_sums, n_groups, n_groups),
        and each group's degrees of freedom come second.
        """

    def at_risk(self, group: int, times: Array) -> Array:
        """Return the number of subjects at risk, or NaN if the curve does not come from counting them."""

    def test(self) -> LogRankTest:
        """Test that the groups have the same curve."""
