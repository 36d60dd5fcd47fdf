import pytest

import tuner
from tuner.errors import InputError
from tuner.rl import PPO
from tuner.rl.a3c import A3CSettings
from tuner.rl.apex import ApexSettings
from tuner.rl.ppo import PPOSettings

ENV = {"env": "CartPole-v1"}


def test_keys_with_our_meaning_are_accepted():
    theirs = {
        "num_sgd_iter": 3,
        "sgd_minibatch_size": 64,
        "num_rollout_workers": 2,
        "framework": "torch",
        "num_gpus": 0,
    }
    theirs |= {"train_batch_size": 4_000, "rollout_fragment_length": 200, "model": {"fcnet_hiddens": [32]}}
    ours = PPOSettings.of({**ENV, **theirs})
    assert (ours.num_epochs, ours.minibatch_size, ours.hidden) == (3, 64, (32,))
    assert ours.rollout_length * ours.num_workers * ours.num_envs_per_worker == 4_000
    apex = ApexSettings.of({**ENV, "train_batch_size": 64, "replay_buffer_config": {"capacity": 99}, "dueling": True})
    assert (apex.train_batch_size, apex.buffer_size) == (64, 99)


@pytest.mark.parametrize(
    ("kind", "config", "message"),
    [
        (PPOSettings, {"framework": "tf"}, "config.framework: cannot be 'tf'. The networks are PyTorch's"),
        (PPOSettings, {"kl_coeff": 0.2}, "no KL penalty"),
        (PPOSettings, {"model": {"use_lstm": True}}, "config.model.use_lstm: .* no recurrent"),
        (PPOSettings, {"model": {"fcnet_hiddens": 3}}, "config.model.fcnet_hiddens: must be a list"),
        (PPOSettings, {"num_sgd_iter": 0}, "config.num_sgd_iter: must be a whole number"),
        (PPOSettings, {"num_sgd_iter": 2, "num_epochs": 3}, "another name for num_sgd_iter"),
        (PPOSettings, {"train_batch_size": 160, "rollout_length": 5}, "means a rollout_length of 10"),
        (PPOSettings, {"num_sgd_iters": 2}, "Did you mean 'num_sgd_iter'"),
        (PPOSettings, {"sigma0": 0.5}, "Remove it, or use one of"),
        (A3CSettings, {"num_sgd_iter": 2}, "Remove it, or use one of"),
        (A3CSettings, {"train_batch_size": 200}, r"rollout_length \* num_envs_per_worker"),
        (ApexSettings, {"target_network_update_freq": 500}, "counts updates and not steps"),
    ],
)
def test_others_get_a_true_hint(kind, config, message):
    with pytest.raises(InputError, match=message):
        kind.of({**ENV, **config})


def test_they_can_be_searched_and_mutated(run_inline):
    mutations = {"train_batch_size": [32, 64, 96], "num_sgd_iter": [1, 2]}
    scheduler = {"type": "pbt", "perturbation_interval": 1, "hyperparam_mutations": mutations}
    config = {**ENV, "num_workers": 0, "num_envs_per_worker": 2, "model": {"fcnet_hiddens": [tuner.choice([8])]}}
    analysis = run_inline(
        PPO, config=config, scheduler=scheduler, num_samples=4, stop={"training_iteration": 6}, seed=0,
        metric="entropy", mode="max",
    )  # fmt: skip
    history = analysis.history()
    assert history.groupby("trial_id")["config/train_batch_size"].nunique().max() > 1
    assert set(history["timesteps_total"] % 32) == {0}
    first = history[history["training_iteration"] == 1]
    assert list(first["timesteps_total"]) == list(first["config/train_batch_size"])
