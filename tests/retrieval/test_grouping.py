"""Linking and clustering, on codes of made-up people whose cameras have a bias."""

import numpy as np
import pytest
from scipy.cluster.hierarchy import fcluster, linkage

from reid_zoo import ReidError
from reid_zoo.codes import binarize, normalize
from reid_zoo.retrieval import agglomeration
from reid_zoo.retrieval.agglomeration import Thresholds, average_linkage
from reid_zoo.retrieval.clustering import cluster_codes, order_by_likeness
from reid_zoo.retrieval.linking import link_tracks
from reid_zoo.retrieval.tracks import choose_crops, clarity, simultaneous
from reid_zoo.retrieval.whitening import numbered


def codes_of(people, cameras, crops=6, bias=1.2):
    """[tracks, crops, bytes]. With this bias, strangers under one camera are the more alike."""
    chance = np.random.default_rng(0)
    looks, biases, projection = (chance.normal(size=(rows, 96)) for rows in (200, 4, 512))
    tracks = looks[people] + bias * biases[cameras] + 0.3 * chance.normal(size=(len(people), 96))
    return binarize((tracks[:, None] + 0.5 * chance.normal(size=(len(people), crops, 96))) @ projection.T)


def everybody(people, cameras, visits=1):
    return np.tile(np.arange(people), cameras * visits), np.arange(cameras).repeat(people * visits)


@pytest.mark.parametrize(("people", "cameras", "visits"), [(3, 1, 3), (8, 2, 1), (12, 1, 2), (100, 3, 1)])
def test_tracks_are_linked_among_few_people_or_many(people, cameras, visits):
    truth, views = everybody(people, cameras, visits)
    assert link_tracks(codes_of(truth, views), views).tolist() == truth.tolist()


@pytest.mark.parametrize(("people", "cameras"), [(1, 1), (2, 1), (6, 2), (120, 1), (120, 3)])
def test_nothing_is_linked_where_nobody_returns(people, cameras):
    truth = np.arange(people)
    assert link_tracks(codes_of(truth, truth % cameras), truth % cameras).tolist() == truth.tolist()


def test_simultaneous_twins_stay_apart_even_through_a_third_track():
    truth, views = np.array([0, 0, 0, 1, 2, 3]), np.zeros(6, int)
    first, second, third = link_tracks(codes_of(truth, views), views, [(0, 1)])[:3]
    assert first != second
    assert third in (first, second)


def test_known_people_stay_whole_and_apart():
    truth, views = np.array([0, 0, 1, 2, 3, 3, 4]), np.zeros(7, int)
    known = ["ann", "twin", "bob", "bob", "cy", None, None]
    assert link_tracks(codes_of(truth, views), views, known=known).tolist() == [0, 1, 2, 2, 3, 3, 4]


def test_tracks_of_a_single_crop_are_linked():
    truth, views = everybody(20, 2)
    people = link_tracks(codes_of(truth, views, crops=1), views)
    assert len(set(zip(people, truth, strict=True))) == len(set(people)) < 30
    with pytest.raises(ReidError, match="each track needs"):
        link_tracks(codes_of(truth, views), views[1:])


@pytest.mark.parametrize(("people", "cameras"), [(4, 1), (10, 2), (40, 3)])
def test_crops_are_grouped_with_no_threshold(people, cameras):
    truth, views = everybody(people, cameras)
    codes = codes_of(truth, views, crops=4).reshape(len(truth) * 4, -1)
    assert cluster_codes(codes, views.repeat(4)).tolist() == truth.repeat(4).tolist()


def test_a_stray_crop_has_no_group_and_copies_share_one():
    truth = np.r_[np.arange(10).repeat(5), 10, 11]
    codes = codes_of(truth, 0 * truth, crops=1)[:, 0]
    groups = cluster_codes(np.concatenate([codes, codes[[-1] * 300]]))
    assert groups.tolist() == [*truth[:50], -1, *[10] * 301]
    assert (cluster_codes(codes[:1]).tolist(), cluster_codes(codes[:0]).tolist()) == ([-1], [])


def test_halves_of_one_person_are_ordered_side_by_side():
    groups = np.arange(12).repeat(3)
    codes = codes_of(groups % 6, 0 * groups, crops=1)[:, 0]
    order = np.array(order_by_likeness(codes, [None] * 36, groups, limit=100))
    assert sorted(order) == list(range(12))
    assert (order[::2] % 6 == order[1::2] % 6).all()


@pytest.mark.parametrize("exact_pairs", [2**26, 0])
def test_average_linkage_agrees_with_scipy(exact_pairs, monkeypatch):
    monkeypatch.setattr(agglomeration, "_EXACT_PAIRS", exact_pairs)
    chance = np.random.default_rng(0)
    vectors = normalize(chance.normal(size=(20, 32)).repeat(10, axis=0) + 0.8 * chance.normal(size=(200, 32)))
    expected = numbered(fcluster(linkage(vectors, "average", "cosine"), 0.5, "distance"))
    found = average_linkage(vectors, np.ones((200, 1), np.float32), Thresholds.all(0.5))
    assert found.tolist() == expected.tolist()


def test_hidden_and_cut_off_boxes_are_not_chosen():
    walker = [(left, 10, left + 20, 60) for left in range(-15, 145, 10)]
    frames, boxes = np.tile(np.arange(16), 2), np.array(walker + [(65, 15, 95, 70)] * 16, float)
    clarities = clarity(frames, boxes, np.full(32, np.nan), (200, 100))
    chosen = choose_crops(clarities[:16])
    assert len(chosen) == 8
    assert not {0, 7, 8, 9, 10} & set(chosen)
    assert chosen[0] < 4 and chosen[-1] > 13


def test_tracks_overlap_unless_one_is_away_for_long():
    frames = [np.r_[1:5, 100:105], np.r_[50:60], np.r_[51:70:2], np.r_[52:70:2], np.r_[104:110]]
    assert simultaneous(frames, gap=10).tolist() == [[0, 4], [1, 2], [1, 3], [2, 3]]


@pytest.mark.parametrize("cameras", [1, 3])
def test_one_person_alone_is_one_group_and_a_passer_by_is_not_in_it(cameras):
    truth, views = np.r_[[0] * 12, 1], np.arange(13) % cameras
    codes = codes_of(truth, views, bias=0.5)
    assert link_tracks(codes[:12], views[:12]).tolist() == [0] * 12
    assert link_tracks(codes[:12], views[:12], [(0, 1)])[1] != 0
    assert link_tracks(codes, views)[-1] != 0
    assert cluster_codes(np.concatenate(codes), views.repeat(6)).tolist() == truth.repeat(6).tolist()


def test_look_alikes_stay_apart_in_a_crowd_where_nobody_returns():
    chance = np.random.default_rng(1)
    looks = chance.normal(size=(60, 1, 48)) + 1.5 * chance.normal(size=(60, 4, 48))
    codes = binarize(looks @ chance.normal(size=(48, 512)))
    assert link_tracks(codes, np.arange(60) % 2).tolist() == list(range(60))
