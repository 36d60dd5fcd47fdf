"""What needs no Ray."""

import os
import pickle
from concurrent.futures import Future
from types import SimpleNamespace

import numpy as np
import pytest
import ray

from tests.distributed.workers import TRUTH, Regression
from tuner.distributed import (
    AsyncOptimizer,
    SyncOptimizer,
    WorkerSet,
    average_gradients,
    data_parallel,
    hosting,
    pack,
    parallel,
    unpack,
)
from tuner.distributed.backends.base import Endpoint
from tuner.distributed.backends.tensorflow import TensorFlow
from tuner.distributed.backends.torch import Torch
from tuner.errors import InputError
from tuner.execution.trial.failures import OutOfMemoryError

ONE = np.ones(2, np.float32)


def test_the_mean_is_weighted_and_allows_for_missing_gradients():
    gradients = [[ONE, 4 * ONE, None], None, [5 * ONE, None, None], [9 * ONE, ONE, ONE]]
    first, second, third = average_gradients(gradients, [1, 7, 3, 0])
    assert (first.tolist(), second.tolist(), third, first.dtype) == ([4, 4], [1, 1], None, np.float32)
    assert average_gradients([[ONE], [3 * ONE]])[0].tolist() == [2, 2] and ONE.tolist() == [1, 1]
    assert average_gradients([None]) == []


@pytest.mark.parametrize(
    ("gradients", "weights"),
    [([[ONE], [ONE, ONE]], None), ([[ONE], [ONE[:1]]], None), ([[ONE]], [1, 2]), ([[ONE]], [-1])],
)
def test_gradients_that_do_not_fit_are_refused(gradients, weights):
    with pytest.raises(InputError):
        average_gradients(gradients, weights)


def test_pack_gives_back_any_batch_smaller_and_writable():
    images = np.zeros((32, 84, 84), np.uint8)
    batch = {"obs": images, "strided": images[::2, 3], "fortran": np.eye(3).T, "empty": np.empty((0, 2)), "n": [1, "a"]}
    data = pack(batch)
    back = unpack(data)
    assert type(data) is bytes and len(data) < images.nbytes / 50
    for key, value in batch.items():
        np.testing.assert_array_equal(back[key], value, strict=True)
    assert back["obs"].flags.writeable


@pytest.mark.parametrize("data", [b"", b"nonsense!", pack(np.arange(999))[:-9], "text"], ids=range(4))
def test_unpack_refuses_what_pack_did_not_make(data):
    with pytest.raises(InputError, match="not what pack"):
        unpack(data)


@pytest.mark.parametrize("kind", [SyncOptimizer, AsyncOptimizer])
def test_with_no_remote_workers_the_local_one_does_it_all(kind):
    with WorkerSet(Regression, {"lr": 0.5}, num_workers=0) as workers:
        optimizer = kind(workers)
        while optimizer.stats()["num_updates"] < 200:
            optimizer.step()
        assert workers.local_worker().weights == pytest.approx(TRUTH, abs=0.01)
        assert optimizer.stats()["num_steps_trained"] == optimizer.stats()["num_steps_sampled"] == 800


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"backend": "pytorch"}, "Did you mean 'torch'"),
        ({"backend": "horovod"}, "horovod is not installed"),
        ({"backend": "tensorflow", "share_cuda_visible_devices": True}, "would train on every GPU"),
        ({"share_cuda_visible_devices": "yes"}, "share_cuda_visible_devices"),
        ({"num_workers": 0}, "num_workers"),
        ({"num_parameter_servers": 1}, "only for"),
        ({"resources_per_worker": {"gpus": 1}}, "Did you mean 'gpu'"),
    ],
)
def test_bad_arguments_of_data_parallel(options, message):
    with pytest.raises(InputError, match=message):
        data_parallel(lambda config: None, **options)


@pytest.mark.parametrize(("prefix", "first"), [("10.0.0.", "10.0.0.1:80"), ("fd00::", "[fd00::1]:80")])
def test_the_back_ends_put_an_ipv6_address_in_brackets(prefix, first):
    endpoints = [Endpoint(node, prefix + node, 80, {}) for node in "12"]
    with Torch().rendezvous(endpoints) as torch, TensorFlow(0).rendezvous(endpoints) as tensorflow:
        assert (torch[1]["TUNER_STORE"], torch[1]["MASTER_ADDR"]) == (f"tcp://{first}", f"{prefix}1")
        assert f'"{first}"' in tensorflow[1]["TF_CONFIG"]


def test_the_environment_reaches_this_nodes_workers_without_going_through_ray(monkeypatch):
    monkeypatch.setenv("API_KEY", secret := os.urandom(8).hex())
    monkeypatch.setattr(ray, "get_runtime_context", lambda: SimpleNamespace(get_node_id=lambda: "a"))
    monkeypatch.setattr(ray, "put", lambda value: ray.cloudpickle.dumps(value, protocol=5))
    shared = hosting.SharedSetup(Regression, {"imported_by_name": os.environ}, "worker_class")
    setup = pickle.loads(shared.reference)
    assert secret.encode() not in shared.reference and setup.payload.load()["imported_by_name"] is os.environ
    assert setup.environment.read()["API_KEY"] == secret
    del shared
    assert setup.environment.read() == {}


@pytest.mark.parametrize(
    ("error", "words"),
    [
        (ray.exceptions.OutOfMemoryError("killed"), "Ray killed rank 1"),
        (ray.exceptions.ActorDiedError(), "rank 1 died"),
    ],
)
def test_a_rank_that_ray_killed_for_memory_is_told_from_one_that_crashed(monkeypatch, error, words):
    call = Future()
    call.set_exception(error)
    call.future = lambda: call
    monkeypatch.setattr(ray, "get", Future.result)
    cause = parallel._root_cause({1: call})
    assert type(cause) is OutOfMemoryError and words in str(cause)  # the kernel's kill looks like a crash to Ray
