import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from scipy import stats

from tuner.errors import InputError
from tuner.rl import PrioritizedReplayBuffer
from tuner.rl.trees import MinTree, SumTree


def numbered(first, count):
    numbers = np.arange(first, first + count)
    return {"obs": np.tile(numbers[:, None], 3), "action": numbers, "reward": numbers - 2}


@pytest.mark.parametrize("capacity", [1, 7, 4097, 70_000])
@given(seed=st.integers(0, 999))
def test_the_trees_agree_with_plain_arrays(capacity, seed):
    rng, plain = np.random.default_rng(seed), np.zeros(capacity)
    sums, minima = SumTree(capacity), MinTree(capacity)
    slots = rng.integers(capacity, size=40)
    for _ in range(6):
        changed, values = rng.choice(slots, 15), rng.integers(1, 99, 15).astype(float)
        plain[changed] = values
        sums.set(changed, values)
        minima.set(changed, values)
        fractions = rng.random(20)
        assert sums.find(fractions).tolist() == plain.cumsum().searchsorted(fractions * plain.sum(), "right").tolist()
        assert minima.min == plain[plain > 0].min()


@pytest.mark.parametrize("alpha", [0, 0.6, 1])
def test_draws_follow_the_priorities_and_weights_undo_them(alpha):
    buffer, priorities = PrioritizedReplayBuffer(100_000, alpha, seed=0), np.arange(1.0, 41)
    buffer.add_batch(numbered(0, 40))
    buffer.update_priorities(np.arange(40), priorities)
    batch, chances = buffer.sample(100_000, beta=0.5), priorities**alpha / (priorities**alpha).sum()
    assert stats.chisquare(np.bincount(batch["action"]), 100_000 * chances).pvalue > 0.001
    assert batch["weights"] == pytest.approx((chances[batch["action"]] / chances.min()) ** -0.5)
    assert (batch["obs"][:, 2] == batch["action"]).all() and (batch["indices"] == batch["action"]).all()


def test_an_update_for_an_overwritten_slot_is_dropped():
    buffer = PrioritizedReplayBuffer(4, alpha=1, seed=0)
    buffer.add_batch(numbered(0, 4), [1] * 4)
    old = np.unique(buffer.sample(100)["indices"])
    buffer.add_batch(numbered(4, 2), [1] * 2)
    buffer.update_priorities(old, [1e9, 1e9, 1, 2])
    batch = buffer.sample(1000, beta=1)
    assert dict(zip(batch["action"], batch["weights"], strict=True)) == {2: 1, 3: 0.5, 4: 1, 5: 1}
    assert (batch["indices"] == batch["action"]).all()


def test_single_inserts_get_the_highest_priority_and_a_large_chunk_keeps_its_end():
    buffer = PrioritizedReplayBuffer(3, alpha=1, clip_rewards=True, seed=0)
    for action, priority in enumerate([8, 2, None]):
        buffer.add([0.0], action, 5 * action - 5, [1.0], False, priority)
    batch = buffer.sample(200, beta=1)
    assert set(zip(batch["reward"], batch["weights"], strict=True)) == {(-1, 0.25), (0, 1), (1, 0.25)}
    buffer = PrioritizedReplayBuffer(3, seed=0)
    buffer.add_batch(numbered(0, 11))
    assert len(buffer) == 3 and set(buffer.sample(99)["action"]) == {8, 9, 10}


@pytest.mark.parametrize("compress", [False, True])
def test_a_restored_buffer_draws_what_the_saved_one_does(tmp_path, compress):
    buffer, restored = PrioritizedReplayBuffer(50, compress_observations=compress), PrioritizedReplayBuffer(1)
    buffer.add_batch(numbered(0, 70), np.arange(70))
    buffer.save(tmp_path / "replay")
    restored.restore(tmp_path / "replay")
    for each in (buffer, restored):
        each.add_batch(numbered(70, 5))
    first, second = buffer.sample(64), restored.sample(64)
    np.testing.assert_equal(first, second)
    assert (second["obs"] == second["action"][:, None]).all()


@pytest.mark.parametrize(
    "misuse",
    [
        lambda buffer: buffer.add_batch(numbered(0, 2), [1, np.nan]),
        lambda buffer: buffer.add_batch(numbered(0, 2), [1]),
        lambda buffer: buffer.add_batch({**numbered(0, 2), "action": [0.5, 1]}),
        lambda buffer: buffer.add_batch({**numbered(0, 2), "obs": [1, 2]}),
        lambda buffer: buffer.add_batch({"obs": np.zeros((2, 3), int)}),
        lambda buffer: buffer.update_priorities([0], [-1]),
        lambda buffer: buffer.update_priorities([3], [1]),
        lambda buffer: PrioritizedReplayBuffer(9).sample(1),
    ],
)
def test_bad_input_is_refused_and_changes_nothing(misuse):
    buffer = PrioritizedReplayBuffer(3, seed=0)
    buffer.add_batch(numbered(7, 3))
    with pytest.raises(InputError):
        misuse(buffer)
    assert set(buffer.sample(99)["action"]) == {7, 8, 9}


@pytest.mark.parametrize("compress", [False, True])
def test_nested_observations_are_kept_whole_though_the_environment_reuses_them(compress):
    buffer, view = PrioritizedReplayBuffer(9, compress_observations=compress), np.zeros(2)
    for step in range(3):
        view[:] = step
        buffer.add({"view": view, "mission": "go"}, step, 0, (view, 7), False)
    batch = buffer.sample(20)
    for obs, action, next_obs in zip(batch["obs"], batch["action"], batch["next_obs"], strict=True):
        np.testing.assert_equal((obs, next_obs), ({"view": [action] * 2, "mission": "go"}, ([action] * 2, 7)))
