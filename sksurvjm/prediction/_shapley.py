"""A subject's risk, shared out among their baseline columns and visit fields by Shapley's rule."""

from collections.abc import Callable
from numbers import Integral
from typing import Any, Literal, NamedTuple

import numpy as np
import pandas as pd
from scipy.special import comb
from sklearn.base import BaseEstimator
from sklearn.utils import check_random_state

from sksurvjm.base import Landmark, WhichFrailty, check_duration, read_subjects
from sksurvjm.cohort import Cohort, as_frame, history_column, later, read_times
from sksurvjm.exceptions import DataError, check_choice
from sksurvjm.hazard import Cause
from sksurvjm.numerics import Array, Flags, Index
from sksurvjm.prediction._batches import batches, undefined_warnings
from sksurvjm.prediction._features import take_subjects
from sksurvjm.prediction._predict import predict_risk
from sksurvjm.prediction._swap import PAST_EVENTS, Donors

_MOST_EXACT, _PERMUTATIONS = 8, 400


def explain_risk(
    model: BaseEstimator,
    X: Cohort,
    horizon: float,
    *,
    landmark: Landmark,
    background: Cohort,
    cause: Cause = 1,
    landmark_origin: Literal["zero", "entry"] = "zero",
    n_permutations: int | None = None,
    random_state: int | np.random.RandomState | None = 0,
    frailty: WhichFrailty = "marginal",
    plug_in: bool = False,
) -> pd.DataFrame:
    """Explain why each subject's risk differs from the background's, by baseline column and visit field.

    Start from a background subject, and replace their inputs by the subject's own, one at a time. An input's
    Shapley value is the change in risk that it makes, averaged over all orders and over the background. A
    visit field is one input, with its whole history up to the landmark; so are the past events, together.
    Entry and gaps in risk stay the subject's own throughout. The values describe the model, not causes.

    Parameters
    ----------
    model, X, horizon, landmark, cause, frailty, plug_in
        As for :func:`predict_risk`.
    background : dataframe or array
        A cohort to compare with, built as `X` is. Choose subjects who are at risk at the landmark; about a
        hundred are enough, and the time grows with their number. They are cut at each subject's landmark.
        Those who have not entered by then, or to whom the model gives no risk, are left out.
    landmark_origin : {"zero", "entry"}, default="zero"
        With ``"entry"`` the landmark counts from each one's entry, in `X` and in the background.
    n_permutations : int, optional
        Sample at least this many orders, and at least two for each background subject. By default the values
        are exact for up to 8 inputs, and come from 400 orders for more. Sampled values still sum to the risk,
        and an input that the model ignores still gets 0.
    random_state : int or RandomState, default=0
        Seeds the orders, which are the same for every subject.

    Returns
    -------
    pandas.DataFrame
        By id: a column for each baseline column and visit field, ``"past events"`` if the history holds
        events, and ``base``, the background's mean risk. A row sums to the subject's risk.

    References
    ----------
    Shapley, L. S. (1953). A value for n-person games. Contributions to the Theory of Games II, 307-317.

    Examples
    --------
    >>> import sksurvjm as sj
    >>> X, y = sj.make_cohort(sj.datasets.load_pbc(), id="id", visit_time="year", event_time="years",
    ...                       event="death", baseline=["age"], varying=["log_bili"])
    >>> model = sj.FrailtyPHRegressor().fit(X, y)
    >>> at_risk = X[y["time"] > 3]
    >>> sj.explain_risk(model, X.loc[[4]], 2, landmark=3, background=at_risk).round(2)
         age  log_bili  base
    id
    4   0.02      0.01   0.1
    """
    check_duration(horizon, "horizon")
    check_choice("landmark_origin", landmark_origin, ("zero", "entry"))
    if n_permutations is not None and (not isinstance(n_permutations, Integral) or n_permutations < 1):
        raise ValueError(f"n_permutations must be a positive integer or None; got {n_permutations!r}.")
    if not len(as_frame(background)):
        raise DataError("background holds no subjects; give it some who are at risk at the landmark.")
    (frame, history, start), (others, past, _) = read_subjects(X, landmark), read_subjects(background, 0.0)
    entry = np.zeros(len(frame)) if history is None else history.entries()
    entered = np.zeros(len(others)) if past is None else past.entries()
    from_entry = landmark_origin == "entry"
    asked = start - entry if from_entry and isinstance(landmark, str) else start
    start = asked + entry * from_entry

    inputs = Donors.read([take_subjects(X, [0]), background], [start[:1], entered]).inputs
    if len(set(names := [*inputs, "base"])) < len(names):
        raise DataError(f"An explanation has its own 'base' and {PAST_EVENTS!r}; rename that column.")
    background = background if isinstance(background, np.ndarray) else _like(others, frame)
    seed, table = (
        check_random_state(random_state).randint(2**31 - 1),
        np.full((len(frame), len(names)), np.nan),
    )
    question: dict[str, Any] = {"cause": cause, "frailty": frailty, "plug_in": plug_in}
    defined = predict_risk(model, X, horizon, landmark=start, **question).notna().to_numpy()
    for time in np.unique(asked[defined]):
        theirs, own = time + entered * from_entry, np.flatnonzero(defined & (asked == time))
        with undefined_warnings(limit=0):
            usable = np.flatnonzero(~later(entered, theirs))
            if len(usable):
                risk = predict_risk(
                    model, take_subjects(background, usable), horizon, landmark=theirs[usable], **question
                )
                usable = usable[risk.notna().to_numpy()]
        if not len(usable):
            raise DataError(f"No subject of background is at risk at the landmark {time:g}; choose others.")
        cohorts = [take_subjects(X, own), take_subjects(background, usable)]
        donors = Donors.read(cohorts, [start[own], theirs[usable]])
        game = _game(len(inputs), len(usable), n_permutations, np.random.default_rng(seed))
        table[own] = _play(model, donors, game, len(own), horizon, question)
    return pd.DataFrame(table, frame.index, names)


def _like(background: pd.DataFrame, X: pd.DataFrame) -> pd.DataFrame:
    """Return the background with the columns of `X`, in their order."""
    return background.rename(columns={history_column(background): history_column(X)})[X.columns]


class _Game(NamedTuple):
    """The mixtures whose risks are needed, in rounds of equal length, and what makes Shapley values of them.

    `donor` is each round's background subject. `swapped` gives, for a round and a step in it, the inputs that
    come from the donor; step 0 has them all.
    """

    donor: Index
    n_steps: int
    swapped: Callable[[Index, Index], Flags]
    values: Callable[[Array], Array]


def _game(n_inputs: int, n_donors: int, n_permutations: int | None, rng: np.random.Generator) -> _Game:
    if n_permutations is None and n_inputs <= _MOST_EXACT:
        return _every_subset(n_inputs, n_donors)
    return _some_orders(n_inputs, n_donors, n_permutations or _PERMUTATIONS, rng)


def _every_subset(n_inputs: int, n_donors: int) -> _Game:
    subsets, bits = np.arange(2**n_inputs), 2 ** np.arange(n_inputs)
    absent = (subsets[:, None] & bits) == 0
    # The chance that just these inputs come before a given other one, in a random order.
    chance = 1 / (n_inputs * comb(n_inputs - 1, np.minimum((~absent).sum(axis=1), n_inputs - 1)))

    def values(risks: Array) -> Array:
        worth = risks.mean(axis=0)
        return chance @ (worth[subsets[:, None] | bits] - worth[:, None])

    return _Game(np.arange(n_donors), len(subsets), lambda _, step: absent[step], values)


def _some_orders(n_inputs: int, n_donors: int, at_least: int, rng: np.random.Generator) -> _Game:
    # Every donor has as many orders, so the base is exact. With its reverse, an order splits the interaction
    # of any two inputs exactly.
    n_pairs = n_donors * -(-at_least // (2 * n_donors))
    rank = rng.permuted(np.tile(np.arange(n_inputs), (n_pairs, 1)), axis=1)
    rank = np.vstack([rank, n_inputs - 1 - rank])

    def values(risks: Array) -> Array:
        return np.take_along_axis(np.diff(risks, axis=1), rank, axis=1).mean(axis=0)

    donor = np.arange(len(rank)) % n_donors
    return _Game(donor, n_inputs + 1, lambda order, step: rank[order] >= step[:, None], values)


def _play(
    model: BaseEstimator,
    donors: Donors,
    game: _Game,
    n_subjects: int,
    horizon: float,
    question: dict[str, Any],
) -> Array:
    """Return the Shapley values and the base of the first subjects, against the rest of the donors."""
    rows, shape = [], (len(game.donor), game.n_steps)
    for group in batches(np.full(n_subjects, np.prod(shape))):
        risks = np.empty((len(group), *shape))
        for part in batches(np.full(risks.size, donors.size)):
            own, turn, step = np.unravel_index(part, risks.shape)
            mixture = group[own], n_subjects + game.donor[turn], game.swapped(turn, step)
            risks[own, turn, step] = donors.risks(model, *mixture, read_times([horizon]), **question)[:, 0]
        rows += [[*game.values(risk), risk[:, 0].mean()] for risk in risks]
    return np.array(rows)
