from dataclasses import replace

import pytest
from hypothesis import given
from hypothesis import strategies as st

from reid_zoo.data.records import Dataset, Record, people_of
from reid_zoo.data.splits import hold_out, make_split
from reid_zoo.errors import ReidError


def records_of(shots):
    return tuple(
        Record(f"p{person}", camera, f"{n}.jpg", f"{n}.jpg") for n, (person, camera) in enumerate(shots)
    )


def test_hold_out_takes_whole_people_by_name_and_seed():
    records = records_of((n % 20, None) for n in range(60))
    kept, held = hold_out(records, 0.25, seed=1)
    assert len(set(people_of(held))) == 5
    assert not set(people_of(held)) & set(people_of(kept))
    assert {*kept, *held} == set(records)
    moved = [replace(record, name="x", source="x") for record in reversed(records)]
    assert set(people_of(hold_out(moved, 0.25, seed=1)[1])) == set(people_of(held))
    assert hold_out(records, 0.25, seed=2)[1] != held


@pytest.mark.parametrize(("fraction", "held"), [(0, 0), (0.01, 1), (0.99, 2)])
def test_hold_out_leaves_somebody_on_each_side(fraction, held):
    assert len(hold_out(records_of([(0, None), (1, None), (2, None)]), fraction)[1]) == held


@given(
    st.lists(st.tuples(st.integers(0, 9), st.integers(0, 2)), max_size=40),
    st.sampled_from([("c1", "c2", "c3"), ("c1", "c2", None), ("c1",) * 3, (None,) * 3]),
    st.floats(0.01, 0.99),
)
def test_every_query_has_an_answer_and_nobody_is_on_both_sides(shots, cameras, fraction):
    records = records_of((person, cameras[camera]) for person, camera in [(0, 0), (0, 1), (1, 0), *shots])
    split = make_split(Dataset("site", records), fraction)
    assert split.train and split.query
    assert sorted(record.name for record in split.records) == sorted(record.name for record in records)
    assert not set(people_of(split.train)) & set(people_of(split.query + split.gallery))
    for query in split.query:
        answers = [record for record in split.gallery if record.person == query.person]
        assert [record for record in answers if "c2" not in cameras or record.camera != query.camera]
    assert set(make_split(Dataset("site", records[::-1]), fraction).query) == set(split.query)


def test_too_little_data_gets_the_numbers():
    with pytest.raises(ReidError, match="2 images of 2 people"):
        make_split(Dataset("site", records_of([(0, None), (1, None)])))
    with pytest.raises(ReidError, match="this data has 1"):
        hold_out(records_of([(0, None)]), 0.5)
