"""How one marker enters a joint model."""

from collections.abc import Sequence
from dataclasses import KW_ONLY, dataclass, replace
from numbers import Real
from typing import Any

import numpy as np

from sksurvjm.exceptions import check_choice, first_few
from sksurvjm.joint.spec._transforms import TRANSFORMS
from sksurvjm.joint.spec.families import FAMILIES
from sksurvjm.records import stored

ASSOCIATIONS = ("value", "slope", "area", "random_effects", "variability")


@stored("marker", options=True)
@dataclass(frozen=True)
class Marker:
    """A visit field modelled as noisy measurements of a latent trajectory ``m(t)``.

    Whatever is left as None is taken from the :class:`JointModelPredictor`.

    Parameters
    ----------
    name : str
        The visit field.
    trajectory, random : str, optional
        The fixed and the random part of ``m(t)``, as formulas in ``time``, baseline columns, and visit fields
        as step covariates.
    association : str or list of str, optional
        What of the trajectory acts on the hazard: ``"value"``, ``"slope"``, ``"area"`` (its integral from
        time 0), ``"random_effects"`` or, with ``noise="subject"``, ``"variability"`` (the log of the
        subject's own residual standard deviation); an empty list for nothing.
    family : str, optional
        The distribution of a measurement given ``m(t)``, which is on the link scale.

        - ``"gaussian"`` (the default, unless the marker has only two values) or ``"student_t"``: identity.
        - ``"bernoulli"``: logit, for 0 and 1.
        - ``"poisson"`` or ``"negative_binomial"``: log, for counts.
        - ``"ordinal"``: cumulative logit, for numeric grades or an ordered category.
    transform : {"log", "sqrt", "logit"}, optional
        Model this function of a Gaussian or Student-t marker. The trajectory and the association are on its
        scale; the likelihood, the detection limits and the forecasts stay on the measured one.
    lag : float, optional
        The hazard at ``t`` sees the trajectory at ``t - lag``, or at the model's origin if that is later.
    lower_limit, upper_limit : float, optional
        Detection limits of a Gaussian marker: a value at or beyond one is known only to lie beyond it.
    process : {"brownian"}, optional
        Add a Brownian motion to ``m(t)``, so that the true value wanders about the subject's own curve. After
        a time ``t`` it has the standard deviation ``process_sd * sqrt(t)``. The marker must be Gaussian.
    noise : {"subject"}, optional
        Give each subject their own residual standard deviation. Its log is one more random effect,
        ``log_sd``, and ``residual_sd`` is then the median. The marker must be Gaussian.

    References
    ----------
    Taylor, Cumberland and Sy (1994). A stochastic model for analysis of longitudinal AIDS data. Journal of
    the American Statistical Association 89, 727-736.

    Barrett, Huille, Parker, Yano and Griswold (2019). Estimating the association between blood pressure
    variability and cardiovascular disease. Statistics in Medicine 38, 1855-1868.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> bilirubin = sj.Marker("bili", transform="log", association=["value", "slope"])
    >>> model = sj.JointModelPredictor([bilirubin, sj.Marker("ascites", family="bernoulli", random="1")])
    >>> bilirubin.label
    'log(bili)'
    """

    name: str
    _: KW_ONLY
    trajectory: str | None = None
    random: str | None = None
    association: str | Sequence[str] | None = None
    family: str | None = None
    transform: str | None = None
    lag: float | None = None
    lower_limit: float | None = None
    upper_limit: float | None = None
    process: str | None = None
    noise: str | None = None

    @property
    def label(self) -> str:
        """What the trajectory describes, such as ``log(bili)``."""
        return self.name if self.transform is None else f"{self.transform}({self.name})"

    def __repr__(self) -> str:
        given = [
            f"{key}={value!r}" for key, value in vars(self).items() if key != "name" and value is not None
        ]
        return f"Marker({', '.join([repr(self.name), *given])})"


def check_extensions(marker: Marker) -> None:
    """Refuse a `process` or a `noise` that is unknown, or that the marker's family cannot have."""
    check_choice(f"The process of {marker.name!r}", marker.process, (None, "brownian"))
    check_choice(f"The noise of {marker.name!r}", marker.noise, (None, "subject"))
    plain = marker.family in (None, "gaussian") and marker.lower_limit is None and marker.upper_limit is None
    if (marker.process or marker.noise) and not plain:
        raise ValueError(
            f"The marker {marker.name!r} can have a process, or a noise for each subject, only if it is "
            "Gaussian and has no detection limits."
        )


def resolve_markers(markers: str | Marker | Sequence[str | Marker], **defaults: Any) -> list[Marker]:
    """Return checked markers with the model's defaults filled in, and each association as a tuple."""
    listed = [markers] if isinstance(markers, str | Marker) or not np.iterable(markers) else list(markers)
    if not listed or not all(isinstance(marker, str | Marker) for marker in listed):
        raise ValueError(f"markers must list one or more visit fields or Marker objects; got {markers!r}.")
    resolved: list[Marker] = []
    for item in listed:
        marker = Marker(item) if isinstance(item, str) else item
        marker = replace(
            marker, **{key: value for key, value in defaults.items() if getattr(marker, key) is None}
        )
        kinds = marker.association
        kinds = tuple(kinds) if isinstance(kinds, list | tuple) else () if kinds is None else (str(kinds),)
        if not set(kinds) <= set(ASSOCIATIONS) or len(set(kinds)) < len(kinds):
            raise ValueError(
                f"The association of {marker.name!r} must name each of {first_few(ASSOCIATIONS)} at most "
                f"once; got {marker.association!r}."
            )
        if not (isinstance(marker.lag, Real) and 0 <= float(marker.lag) < np.inf):
            raise ValueError(f"The lag of {marker.name!r} must be a time of 0 or more; got {marker.lag!r}.")
        if marker.transform is not None:
            check_choice(f"The transform of {marker.name!r}", marker.transform, TRANSFORMS)
            if marker.family in FAMILIES and FAMILIES[marker.family].discrete:
                raise ValueError(
                    f"The transform of {marker.name!r} needs the Gaussian or Student-t family; the "
                    f"{marker.family} family has a link of its own."
                )
        check_extensions(replace(marker, association=kinds))
        if any({marker.name, marker.label} & {other.name, other.label} for other in resolved):
            raise ValueError(f"The marker {marker.name!r} is listed twice.")
        resolved.append(replace(marker, association=kinds))
    return resolved
