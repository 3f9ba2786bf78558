"""The errors of terms that are constant within clusters, which only comparing clusters can estimate."""

import numpy as np

from sksurvjm.frailty._record import Hazard
from sksurvjm.frailty._study import EncodedCohort
from sksurvjm.frailty.laws import sum_by
from sksurvjm.inference import MANY_CLUSTERS, Covariance
from sksurvjm.numerics import Index


def allow_for_cluster_terms(
    covariance: Covariance, study: EncodedCohort, hazards: list[Hazard]
) -> Covariance:
    """Return a covariance whose cluster-level terms claim no more than the clusters can show.

    With a frailty and few clusters, they get the degrees of freedom that are left between clusters. A cluster
    that they fit exactly has a residual of 0 whatever the truth, so a sandwich gets the model's variance.
    """
    if study.clusters is None or covariance.kind == "penalised":
        return covariance
    for clusters in study.design.T[:-1].astype(np.intp) if study.centres else [study.cluster]:
        if covariance.kind == "sandwich" or clusters.max() + 1 < MANY_CLUSTERS:
            covariance = _allow_for(covariance, study, hazards, clusters)
    return covariance


def _allow_for(
    covariance: Covariance, study: EncodedCohort, hazards: list[Hazard], clusters: Index
) -> Covariance:
    robust, n_clusters = covariance.kind == "sandwich", clusters.max() + 1
    matrix, df = covariance.matrix.copy(), covariance.df.copy()
    for hazard, part in zip(hazards, study.parts, strict=True):
        cluster, stratum = clusters[part.chosen], study.stratum[part.chosen]
        member = np.full(n_clusters, -1)
        member[cluster] = np.arange(len(cluster))
        same, present = member[cluster], member >= 0
        constant = (part.X[same] == part.X).all(axis=0) & (hazard.covariates.design.time_function == 0)
        if not constant.any():
            continue
        # Each stratum's baseline takes a mean out, if whole clusters belong to it.
        group = stratum[member[present]] * (stratum[same] == stratum).all()
        values, size = part.X[member[present]][:, constant], np.bincount(group)[group]
        values -= np.column_stack([sum_by(group, column)[group] for column in values.T]) / size[:, None]
        places, influence = hazard.coef_places[constant], np.linalg.pinv(values)
        if n_clusters < MANY_CLUSTERS and not hazard.frailty.asked.is_none:
            df[places] = np.minimum(df[places], max(len(values) - len(np.unique(group)) - len(places), 1))
        if robust and (exact := np.sum(values * influence.T, axis=1) + 1 / size > 1 - 1e-9).any():
            own, weight = cluster[part.failed], study.spell_weight(part.chosen)[part.failed]
            events, squares = (sum_by(own, w, len(member))[present][exact] for w in (weight, weight**2))
            variance = (squares if study.sampled else events) / np.maximum(events, 1e-100) ** 2
            matrix[np.ix_(places, places)] += (influence[:, exact] * variance) @ influence[:, exact].T
    return Covariance(matrix, covariance.kind, df)
