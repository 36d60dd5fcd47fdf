"""What is reserved for a trial that has run out of memory."""

import pytest

from tuner.execution.ray.crowding import Crowding
from tuner.model.executor import Failure, FailureSource, Job
from tuner.model.resources import Resources


def test_each_time_that_memory_runs_out_the_neighbours_are_halved():
    crowding, job = Crowding(), Job(0, 1, {}, 0, Resources(({"CPU": 1},), "PACK"))
    failure = Failure("killed", "", FailureSource.MEMORY)
    for reserved in (5, 7, 8):
        assert crowding.make_room(job, failure, 7, 8) and crowding.shape_of(job).reserved["cpu"] == reserved
    assert not crowding.make_room(job, failure, 7, 8)


@pytest.mark.parametrize(
    ("asked", "summary", "reserved"),
    [
        ({"cpu": 2}, "MemoryError", [{"CPU": 14}]),
        ({"cpu": 2}, "_ArrayMemoryError: Unable to allocate 8 GiB", [{"CPU": 14}]),
        ({"cpu": 2}, "RuntimeError: DataLoader worker (pid 9) is killed by signal: Killed.", [{"CPU": 14}]),
        ({"gpu": 0.25}, "OutOfMemoryError: CUDA out of memory. Tried to allocate", [{"CPU": 1, "GPU": 0.5}]),
        ([{}, {"cpu": 1}, {"cpu": 1}], "MemoryError", [{}, {"CPU": 7}, {"CPU": 7}]),
        ({"gpu": 1}, "OutOfMemoryError: CUDA out of memory. Tried to allocate", None),
        ({"cpu": 0}, "MemoryError", None),
        ({"cpu": 2}, "ValueError: memory must be positive", None),
    ],
)
def test_what_is_reserved_after_a_lack_of_memory(asked, summary, reserved):
    crowding, job = Crowding(), Job(0, 1, {}, 0, Resources.parse(asked))
    assert crowding.make_room(job, Failure(summary, ""), 3, 16) == bool(reserved)
    assert list(crowding.shape_of(job).reserved.bundles) == (reserved or list(job.resources.bundles))
