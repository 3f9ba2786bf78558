"""The description of a frailty: its distribution and, if asked, the training clusters' posteriors."""

import numpy as np

from sksurvjm.frailty import LAWS, Cells, Discrete, Encoding, Frailty, Law, Powered, RandomCoefficients
from sksurvjm.hazard import Levels
from sksurvjm.io._entries import Entry, Json, Packer, number
from sksurvjm.io._hazards import Parameters, read_estimates

_MOST_SUPPORT = 10_000


def describe_frailty(packer: Packer, parameters: Parameters, part: str, frailty: Frailty) -> Json:
    """Describe a frailty; None for a hazard that was not given one."""
    law = frailty.asked
    if law.is_none:
        return None
    shape: Json = {"distribution": law.name}
    names = ["sigma"]
    if isinstance(law, Powered):
        shape["powers_on"] = list(law.events)
        names += [f"sigma * power [{event}]" for event in law.events]
    elif isinstance(law, RandomCoefficients):
        shape["basis"] = packer.array(law.whitening)
        names = [f"L[{i}, {j}]" for i, j in zip(*np.tril_indices(len(law.names)), strict=True)]
    elif isinstance(law, Discrete):
        shape |= {"n_values": int(law.size), "mean": number(law.average)}
        names = [f"{vector}[{k}]" for vector in "ab" for k in range(law.size - 1)]
    vanished, posteriors = frailty.law.is_none, None
    if packer.include_data and frailty.cells is not None and frailty.cell_hazard is not None:
        posteriors = {
            "cluster": packer.array(frailty.cells.cluster),
            "events": packer.array(1.0 * frailty.cells.events),
            "hazard": packer.array(frailty.cell_hazard),
            "terms": packer.array(1.0 * frailty.cells.design),
        }
    return {
        **shape,
        "parameters": None
        if vanished
        else parameters.estimates(part, names, frailty.parameters, frailty.places),
        "log_likelihood_gain": number(frailty.gain),
        "posteriors": posteriors,
    }


def read_frailty(
    entry: Entry, encoding: Encoding, shared: bool, clusters: Levels | None, n_rows: int
) -> Frailty:
    """Return a frailty that suits the model's transitions and random terms."""
    values, rows = np.zeros(0), np.zeros(0, dtype=np.intp)
    if not entry:
        entry.require(not shared and encoding.random is None and clusters is None, "a frailty")
        return Frailty(Law(), Law(), values, rows, 0.0)
    asked, law = _read_law(entry, encoding, shared), Law()
    if entry["parameters"]:
        law, (values, rows) = asked, read_estimates(entry["parameters"], asked.n_parameters, n_rows)
    cells = hazard = None
    if clusters is not None:
        past = entry["posteriors"]
        cluster = past["cluster"].positions(None, clusters.size)
        counts, n = np.bincount(cluster, minlength=clusters.size), len(cluster)
        each = 1 + len(asked.events) if isinstance(asked, Powered) else 1
        complete = counts.all() if isinstance(asked, RandomCoefficients) else (counts == each).all()
        past["cluster"].require(complete and (np.diff(cluster) >= 0).all(), "every cluster's cells, in order")
        events, hazard = past["events"].array(n, least=0), past["hazard"].array(n, least=0)
        # These laws keep a number for each event.
        past["events"].require(not asked.whole_events or events.max() <= 1e6, "at most a million")
        width = 0 if encoding.random is None else len(encoding.random.terms)
        cells = Cells(events, cluster, past["terms"].array(n, None if isinstance(asked, Powered) else width))
    return Frailty(asked, law, values, rows, entry["log_likelihood_gain"].number(), cells, hazard)


def _read_law(entry: Entry, encoding: Encoding, shared: bool) -> Law:
    name, transitions = entry["distribution"].choice([name for name in LAWS if name]), encoding.transitions
    entry.require(
        shared == bool(transitions.has_history and transitions.recurs.any()), "shared by recurrences"
    )
    once = sorted({event for _, event in transitions.pairs if not transitions.recurrent[event - 1]})
    if shared and once:
        events = list(map(transitions.name, once))
        entry.require(
            entry["powers_on"].texts() == events and encoding.random is None, f"powered on {events}"
        )
        return Powered(name, tuple(events))
    if encoding.random is not None:
        terms = encoding.random.terms
        entry["distribution"].choice(["lognormal"])
        return RandomCoefficients(terms, entry["basis"].array(len(terms), len(terms)))
    if name == "discrete":
        return Discrete(entry["n_values"].whole(2, _MOST_SUPPORT), entry["mean"].positive())
    return LAWS[name]()
