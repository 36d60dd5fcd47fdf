"""Which GPUs a rank sees, and what it is told of that."""

import sys
import types

import pytest

from tuner.distributed.backends.base import Endpoint
from tuner.distributed.backends.horovod import Horovod
from tuner.distributed.backends.torch import Torch


def endpoints(ranks):
    """`a:0,1 b:` is a rank with GPUs 0 and 1 of node a, and one without any on node b."""
    pairs = (rank.split(":") for rank in ranks.split())
    return [Endpoint(node, node, 80, {}, tuple(filter(None, gpus.split(",")))) for node, gpus in pairs]


@pytest.fixture
def horovod(monkeypatch):
    """Stands in for the two classes that tuner takes from it."""
    server = types.SimpleNamespace(start=lambda: 80, init=lambda slots: None, stop=lambda: None)
    module = types.SimpleNamespace(SlotInfo=types.SimpleNamespace, RendezvousServer=lambda: server)
    for name in ("horovod.runner.common.util.hosts", "horovod.runner.http.http_server"):
        monkeypatch.setitem(sys.modules, name, module)


@pytest.mark.parametrize(
    ("ranks", "is_shared", "expected"),
    [
        ("a:5 a:3 b:0", False, [("5", 0, 1, 0), ("3", 0, 1, 1), ("0", 0, 1, 2)]),
        ("a:5 b:0 a:3", True, [("5,3", 0, 2, 0), ("0", 0, 1, 1), ("5,3", 1, 2, 0)]),
        ("a:0,1 a:2,3", True, [("0,2,1,3", 0, 2, 0), ("0,2,1,3", 1, 2, 0)]),
        ("a:0 a:0", True, [("0", 0, 1, 0), ("0", 0, 1, 1)]),
        ("a:0 a:1 a:1", True, [("0,1", 0, 2, 0), ("0,1", 1, 2, 0), ("1,0", 0, 1, 1)]),
        ("a: a:4", True, [("", 0, 1, 0), ("4", 0, 1, 1)]),
        ("a: a:", True, [("", 0, 2, 0), ("", 1, 2, 0)]),
    ],
)
def test_the_local_rank_is_the_index_of_the_ranks_own_gpu(horovod, ranks, is_shared, expected):
    ranks = endpoints(ranks)
    views = Torch(is_shared).views(ranks)
    assert [(",".join(view.visible), view.local_rank, view.local_size, view.group) for view in views] == expected
    with Torch(is_shared).rendezvous(ranks) as torch, Horovod(is_shared).rendezvous(ranks) as slots:
        for variables, slot, (_, local_rank, local_size, group) in zip(torch, slots, expected, strict=True):
            assert variables["LOCAL_RANK"] == slot["HOROVOD_LOCAL_RANK"] == str(local_rank)
            assert variables["LOCAL_WORLD_SIZE"] == slot["HOROVOD_LOCAL_SIZE"] == str(local_size)
            assert variables["GROUP_RANK"] == variables["NODE_RANK"] == str(group)
            peers = [each for each in slots if each["HOROVOD_HOSTNAME"] == slot["HOROVOD_HOSTNAME"]]
            across = [each for each in slots if each["HOROVOD_LOCAL_RANK"] == str(local_rank)]
            assert len(peers) == local_size and slot["HOROVOD_CROSS_SIZE"] == str(len(across))
            assert slot["HOROVOD_CROSS_RANK"] == str(across.index(slot))


def test_ranks_on_cpus_keep_their_place_on_the_node_and_the_variable_that_lightning_needs():
    ranks = endpoints("a: a:")
    assert [view.local_rank for view in Torch().views(ranks)] == [0, 1]
    with Torch().rendezvous(ranks) as variables:
        assert [each["LOCAL_RANK"] for each in variables] == ["0", "0"]
