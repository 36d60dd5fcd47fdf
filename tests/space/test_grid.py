"""The cells that a given point may fit, against trying every cell."""

import cProfile
import pstats
from contextlib import suppress

from hypothesis import given, settings
from hypothesis import strategies as st

import tuner
from tuner.common.values import Objects
from tuner.errors import InputError
from tuner.space.grid import GridIndex
from tuner.space.space import Space
from tuner.space.tree import normalise

PLAIN = st.sampled_from([0, 1, 1.0, True, "a", None, float("nan"), len])
KEYS = st.sampled_from("pq")
TREES = st.recursive(
    PLAIN | st.just(tuner.randint(0, 2)),
    lambda inner: st.one_of(
        st.lists(inner, min_size=1, max_size=3).map(tuner.grid_search),
        st.lists(inner, min_size=1, max_size=2).map(tuner.choice),
        st.dictionaries(KEYS, inner),
        st.lists(inner, max_size=2),
    ),
    max_leaves=6,
)


@settings(max_examples=200)
@given(st.dictionaries(KEYS, TREES.map(lambda tree: tuner.grid_search([tree, 1])) | TREES), st.data())
def test_no_cell_that_fits_is_left_out(config, data):
    grid = GridIndex(normalise(config, Objects(), ("config",)))
    spaces = [Space(grid.tree_of(cell)) for cell in range(grid.size)]
    space = data.draw(st.sampled_from(spaces))
    point = {key: value for key, value in space.decode([0.7] * len(space)).items() if data.draw(st.booleans())}
    cells = list(grid.cells_for(point))
    assert cells == sorted(set(cells))
    for cell, space in enumerate(spaces):
        with suppress(InputError):
            space.match(point)
            assert cell in cells


def test_a_point_is_found_far_into_a_large_grid():
    space = {name: tuner.grid_search(range(100)) for name in "abcd"}
    point = {"a": 99, "b": 5.0, "d": 7}
    assert tuner.Study(space, points_to_evaluate=[point]).ask().config == {"a": 99, "b": 5, "c": 0, "d": 7}


def test_points_on_a_grid_cost_in_proportion_to_their_number(no_garbage_collection):
    def calls(count):
        space, points = {"x": tuner.grid_search(list(range(count)))}, [{"x": x} for x in range(count)]
        profile = cProfile.Profile()
        study = profile.runcall(tuner.Study, space, points_to_evaluate=points, num_samples=1)
        profile.runcall(lambda: [study.ask() for _ in range(count)])
        return pstats.Stats(profile).total_calls

    calls(1)
    assert calls(400) < 4.5 * calls(100)
