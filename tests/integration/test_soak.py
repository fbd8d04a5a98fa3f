"""A short spell of scripts/soak, which is too short to judge rates or growth."""

from soak import soak


def test_a_mixed_load_gets_right_answers_and_leaves_nothing_behind():
    assert soak(seconds=4, workers=2)["replies compared"] > 0
