"""Each subject's score: the gradient of their log-likelihood, as a posterior mean."""

import numpy as np

from sksurvjm.joint.likelihood.extended._measurements import SubjectLoadings
from sksurvjm.joint.likelihood.extended._posterior import PosteriorSums, WeightedPosterior


def loading_scores(posterior: WeightedPosterior) -> SubjectLoadings:
    """Return the derivative of each subject's log-likelihood in each of their loadings."""
    scores = SubjectLoadings(*map(np.zeros_like, posterior.loadings))
    sums = posterior.moments()
    _add_rows(posterior, sums, scores)
    _add_measurements(posterior, sums, scores)
    return scores


def _add_rows(posterior: WeightedPosterior, sums: PosteriorSums, scores: SubjectLoadings) -> None:
    """Add the scores of the hazards and the events, and of the measurements that are not Gaussian."""
    structure, subjects, (main, extra) = posterior.structure, posterior.subjects, scores
    functions, rows, size, n_features = (
        structure.functions,
        structure.extra_rows,
        main.shape[2],
        len(structure.features),
    )
    main += subjects.design.mT @ sums.by_linear[..., :size]
    # Events and their cumulative hazard nearly cancel, so both take the same nodes.
    main += subjects.linear[..., None] * sums.first[:, None, :size]
    for k, (one, moments) in enumerate(zip(functions.inputs, sums.by_input, strict=True)):
        extra[:, k * n_features : (k + 1) * n_features] = subjects.features.mT @ moments[..., :size]
        if one.process is not None:
            along = moments[..., structure.motion_normals(one.process)]
            extra[:, rows.process_sd + one.process, 0] += np.einsum(
                "nrk,nrk->n", along, subjects.motion[:, k]
            )
    if functions.terms:
        weighted = posterior.rows.slope * posterior.mass[:, :, None]
        means = np.stack(
            [np.einsum("nsrk,nsrk->nr", weighted, value) for value in posterior.rows.functions], axis=2
        )
        extra[:, rows.coef :, 0] = np.einsum(
            "nrj,nrj->nj", subjects.modifiers, means[..., functions.function]
        )


def _add_measurements(posterior: WeightedPosterior, sums: PosteriorSums, scores: SubjectLoadings) -> None:
    """Add the scores of the Gaussian markers: of their trajectories, Brownian motions and noise levels."""
    structure, subjects, (main, extra) = posterior.structure, posterior.subjects, scores
    rows, share = structure.extra_rows, posterior.mass.sum(axis=2)
    for block, marker in enumerate(posterior.markers):
        k, columns, used = (
            structure.marker_blocks[block][0],
            structure.columns(block),
            marker.loadings.shape[2],
        )
        moments = sums.second[..., :used, :used] * marker.precision[..., None, None]
        each = marker.weighted @ moments
        slope, width = -each.sum(axis=1), columns.stop - columns.start
        main[:, columns] += slope[:, :width, : main.shape[2]]
        by_log_sd = np.einsum("nsca,nca->ns", each, marker.loadings) - subjects.counts[:, [k]] * share
        if marker.ratio is not None and marker.gram_slope is not None:
            process, loadings = structure.wandering.index(k), marker.loadings[:, None]
            squares = np.einsum("nsca,nsca->ns", marker.gram_slope @ loadings, loadings @ moments)
            by_ratio = -(squares + share * marker.log_det_slope) / 2
            by_log_sd -= 2 * marker.ratio * by_ratio
            amplitude = posterior.loadings.extra[:, rows.amplitude + process, 0]
            at_knots = np.einsum(
                "nka,nka->n", slope[:, width:, structure.motion_normals(process)], subjects.root
            )
            extra[:, rows.amplitude + process, 0] = at_knots + 2 * amplitude * np.sum(
                marker.precision * by_ratio, axis=1
            )
        if (noise := structure.parts[k].noise) is not None:
            extra[:, rows.noise + noise, : posterior.levels.shape[2]] = np.einsum(
                "ns,nsa->na", by_log_sd, posterior.levels
            )
