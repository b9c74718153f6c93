"""Recognising crops that nearly all show one person, among which no strangers set the threshold."""

import numpy as np

from reid_zoo.codes import Codes, normalize, signs
from reid_zoo.retrieval.agglomeration import Thresholds, average_linkage, camera_shares
from reid_zoo.retrieval.whitening import Numbers, sample_of

# Cosines of plain codes that hardly any pair of strangers reaches, under one camera and across.
_WITHIN, _ACROSS = 0.4, 0.3
_SPREAD = 2.25  # under one camera, a person's crops lie within this many times a nearest neighbour's distance
_NEARLY_ALL = 0.9
_SAMPLE = 256


def groups_if_one_person(codes: Codes, cameras: Numbers) -> Numbers | None:
    """Each crop's group if one group holds nearly all of them, and otherwise None.

    The codes are compared as they are, because a camera's mean would be this very person.
    """
    sample = sample_of(len(codes), _SAMPLE)
    vectors = normalize(signs(codes[sample]))
    nearest = np.median((vectors @ vectors.T - np.eye(len(sample))).max(axis=1))
    # Uniforms or a camera's bias make strangers alike too, but less so than a person's own crops.
    within = max(_WITHIN, 1 - _SPREAD * (1 - float(nearest)))
    across = within * _ACROSS / _WITHIN
    # The sample rules out a crowd cheaply, and may hold every crop already.
    for rows in [sample, np.arange(len(codes))] if len(sample) < len(codes) else [sample]:
        shares = camera_shares(cameras[rows], np.arange(len(rows)))
        groups = average_linkage(normalize(signs(codes[rows])), shares, Thresholds(within, across, across))
        if np.bincount(groups).max() < _NEARLY_ALL * len(rows):
            return None
    return groups
