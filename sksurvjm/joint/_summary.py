"""A model's parameters in the user's terms."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sksurvjm.inference import baseline_table, wald_table
from sksurvjm.joint._model import Model
from sksurvjm.joint.spec._structure import Structure
from sksurvjm.numerics import Array


def summary_table(model: Model, level: float) -> pd.DataFrame:
    """Return the Wald table of every parameter."""
    structure, values = model.structure, model.parameters
    root = np.full((len(values), 1), np.nan) if model.uncertainty is None else model.uncertainty.root
    se = np.linalg.norm(root, axis=1)
    tables = [
        wald_table(_part("hazard", structure, cause), structure.hazard_terms, values[at], se[at], level=level)
        for cause, at in enumerate(structure.hazard)
    ]
    tables += [
        wald_table(p.marker.name, p.fixed, values[p.beta], se[p.beta], level=level) for p in structure.parts
    ]
    for part in structure.parts:
        estimate, jacobian = part.family.report(values[part.own])
        terms = [f"{label}({part.marker.name})" for label in part.family.labels]
        error = np.linalg.norm(jacobian @ root[part.own], axis=1)
        tables.append(wald_table("variance", terms, estimate, error, level=level, scale="log"))
    tables += _covariance_tables(model, root, level)
    for cause, (baseline, base) in enumerate(zip(structure.baselines, structure.base, strict=True)):
        for stratum, at in enumerate(base):
            part_name = _part("baseline", structure, cause) + structure.reader.strata.suffix(stratum)
            tables.append(baseline_table(part_name, baseline, values[at], root[at] @ root[at].T, level))
    return pd.concat([table for table in tables if len(table)])


def _covariance_tables(model: Model, root: Array, level: float) -> Iterator[pd.DataFrame]:
    structure = model.structure
    names = [f"{marker}: {term}" for marker, term in structure.effect_names]
    for group, (positions, covariance) in enumerate(
        zip(structure.cholesky, effect_covariances(model), strict=True)
    ):
        factor = structure.factor(model.parameters)[group]
        change = np.einsum("akp,bk->abp", root[positions] * (positions >= 0)[:, :, None], factor)
        change = change + change.transpose(1, 0, 2)
        sd, suffix = np.sqrt(np.diag(covariance)), structure.reader.groups.suffix(group)
        a, b = np.nonzero(np.tril(positions >= 0, -1))
        with np.errstate(all="ignore"):
            relative = np.einsum("aap->ap", change) / (2 * sd[:, None] ** 2)
            correlation = np.clip(covariance[a, b] / (sd[a] * sd[b]), -1, 1)
            slopes = change[a, b] / (sd[a] * sd[b])[:, None] - correlation[:, None] * (
                relative[a] + relative[b]
            )
        terms = [f"sd({name}){suffix}" for name in names]
        yield wald_table(
            "variance", terms, sd, sd * np.linalg.norm(relative, axis=1), level=level, scale="log"
        )
        terms = [f"corr({names[j]}, {names[i]}){suffix}" for i, j in zip(a, b, strict=True)]
        yield wald_table(
            "variance", terms, correlation, np.linalg.norm(slopes, axis=1), level=level, scale="atanh"
        )


def effect_covariances(model: Model) -> Array:
    """Return the covariance of the random effects in each group."""
    if (support := model.integration.support) is not None:
        centred = support.points - support.weights @ support.points
        return ((centred.T * support.weights) @ centred)[None]
    factor = model.structure.factor(model.parameters)
    return factor @ factor.transpose(0, 2, 1)


def effect_index(structure: Structure) -> pd.MultiIndex:
    """Return the labels of the random effects."""
    return pd.MultiIndex.from_tuples(structure.effect_names, names=["marker", "term"])


def covariance_frame(model: Model) -> pd.DataFrame:
    """Return the covariance of the random effects, under an outer level of groups if it has them."""
    index, groups = effect_index(model.structure), model.structure.reader.groups
    frames = [pd.DataFrame(covariance, index, index) for covariance in effect_covariances(model)]
    return pd.concat(frames, keys=groups.labels, names=groups.columns) if groups.columns else frames[0]


def marker_parameters(model: Model) -> dict[str, dict[str, Any]]:
    """Return, by marker, its fixed effects and its family's parameters, as `from_parameters` takes them."""
    found = {}
    for part in model.structure.parts:
        own = part.family.report(model.parameters[part.own])[0].tolist()
        values = [own] if part.family.names == ("thresholds",) else own
        found[part.marker.name] = dict(
            zip(
                [*part.fixed, *part.family.names],
                [*model.parameters[part.beta].tolist(), *values],
                strict=True,
            )
        )
    return found


def parameter_names(structure: Structure) -> list[str | None]:
    """Return a name for each parameter that could run to infinity, for a warning."""
    names = np.full(structure.n_parameters, None, dtype=object)
    for part in structure.parts:
        names[part.beta] = [f"{part.marker.name}: {term}" for term in part.fixed]
        if not part.family.has_limit:
            names[part.own] = [f"{label}({part.marker.name})" for label in part.family.labels]
    for cause, (baseline, base) in enumerate(zip(structure.baselines, structure.base, strict=True)):
        of_cause = f" (cause {cause + 1})" * (structure.n_causes > 1)
        names[structure.hazard[cause]] = [term + of_cause for term in structure.hazard_terms]
        for stratum, at in enumerate(base):
            names[at] = [
                f"baseline {name}{structure.reader.strata.suffix(stratum)}{of_cause}"
                for name in baseline.names
            ]
    return names.tolist()


def _part(name: str, structure: Structure, cause: int) -> str:
    return f"{name} {cause + 1}" if structure.n_causes > 1 else name
