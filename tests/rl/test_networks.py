import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import torch
from gymnasium.spaces import Box, Dict, Discrete
from PIL import Image
from torch import nn

import tuner
from tests.rl.tasks import QUICK, bandit, trained, worker
from tuner.errors import InputError, TunerError
from tuner.rl import A3C, PPO, load_policy

CARTPOLE = {**QUICK, "env": "CartPole-v1"}


def image(*shape):
    return Box(0, 255, shape, np.uint8)


def network_for(space, **config):
    return PPO(bandit(space, Discrete(2), **config)).network


@pytest.mark.parametrize(
    ("space", "config", "shape", "channels"),
    [
        (image(210, 160, 3), {}, (4, 84, 84, 3), 12),
        (image(210, 160, 3), {"grayscale": True, "image_size": 20, "frame_stack": 2}, (2, 20, 20, 1), 2),
        (image(3, 100, 100), {"image_size": 16, "frame_stack": 1}, (3, 16, 16), 3),
        (image(10, 12), {}, (4, 10, 12), 4),
        (Box(0, 1, (12, 12, 3)), {}, (4, 12, 12, 3), 12),
        (image(4, 16, 16), {}, (4, 16, 16), 4),  # stacked already
        (image(2, 16, 16, 3), {}, (2, 16, 16, 3), 6),
        (image(100, 100, 3), {"preprocess": lambda o: o[::10, ::10, 0] / 255}, (10, 10), 1),
        (image(16, 16, 3), {"preprocess": np.ravel}, (768,), None),
        (Box(0, 1, (12, 8, 8)), {}, (12, 8, 8), 12),  # a board
        (Box(0, 1, (8, 8, 12)), {}, (8, 8, 12), 12),
        (image(7, 7, 3), {}, (7, 7, 3), None),
        (Box(-np.inf, np.inf, (100, 90)), {}, (100, 90), None),  # a window of measurements
    ],
)
def test_images_get_convolutions_and_nothing_else_does(space, config, shape, channels):
    network = network_for(space, **config)
    assert network.observations.space.shape == shape
    assert [layers[0].in_channels for layers in network.convolutions] == ([channels] if channels else [])
    assert network.act(network.observations.new_encoder()(space.sample())[None], None).shape == (1,)


def test_frames_are_shrunk_as_pillow_does_it():
    space = image(210, 160, 3)
    frame = space.sample()
    ours = network_for(space, frame_stack=1, grayscale=True).observations.new_encoder()(frame)
    theirs = Image.fromarray(frame).resize((84, 84), Image.Resampling.BILINEAR).convert("L")
    assert np.abs(ours - np.ravel(theirs).astype(int)).max() <= 1


def test_it_learns_from_an_image_beside_other_observations():
    def pay(observation, action):
        return float(action == (observation["view"][0, 0] > 127) + 2 * observation["mode"])

    class Plain(Box):
        def sample(self, *args, **kwargs):
            return np.full(self.shape, 255 * self.np_random.integers(2), np.uint8)

    space = Dict(view=Plain(0, 255, (8, 8), np.uint8), mode=Discrete(2))
    config = bandit(space, Discrete(4), pay, rollout_length=32, num_epochs=8, lr=0.003, frame_stack=1, hidden=[32])
    policy, rows = trained(config, 12).get_policy(), [space.sample() for _ in range(20)]
    assert sum(map(pay, rows, policy.act(rows))) == 20


class Untidy(nn.Module):
    """It has a lazy layer, batch normalisation, dropout, and parameters that are frozen or unused."""

    def __init__(self, space, width=5):
        super().__init__()
        self.body = nn.Sequential(nn.LazyLinear(width), nn.BatchNorm1d(width), nn.Dropout(0.5), nn.Linear(width, 3))
        self.body[3].requires_grad_(False)
        self.unused = nn.Linear(1, 1)

    def forward(self, observations):
        return self.body(observations)


@pytest.mark.parametrize("algorithm", [PPO, A3C])
def test_the_users_network_is_trained_and_acts_without_dropout(algorithm):
    config = {**CARTPOLE, "network": Untidy, "network_config": {"width": 6}, "lr": 0.1}
    del config["num_epochs"]
    learner = algorithm({**config, **({"grads_per_step": 2} if algorithm is A3C else {})})
    before = [layer.weight.clone() for layer in learner.network.features.body[::3]]
    learner.step()
    body, states = learner.network.features.body, np.random.default_rng(0).normal(size=(99, 4))
    assert before[0].shape == (6, 4) and not body[0].weight.equal(before[0]) and body[3].weight.equal(before[1])
    assert body[1].running_mean.any() and not body.training
    assert (learner.get_policy().act(states) == learner.network.act(states, None)).all()


@pytest.mark.parametrize(
    ("network", "message"),
    [
        (nn.Linear(4, 4), "is a module already"),
        (lambda: nn.Linear(4, 4), "failed for Box.*takes 0 positional"),
        (lambda space: "cnn", "gave 'cnn'"),
        (lambda space: nn.Linear(5, 4), "failed on a batch of 2 observations from Box.*cannot be multiplied"),
        (lambda space: torch.jit.trace(nn.Linear(4, 4), torch.ones(4)), "cannot be pickled"),
        (lambda space: nn.LSTM(4, 4), "must give one tensor"),
    ],
)
def test_a_network_that_cannot_work_is_refused_at_once(run_inline, network, message):
    with pytest.raises(InputError, match=f"config.network: .*{message}"):
        run_inline(PPO, config={**CARTPOLE, "network": network})


def test_a_network_from_a_file_loads_as_it_was_trained_without_the_file(tmp_path):
    (tmp_path / "my_net.py").write_text(
        "import functools, my_util\nfrom torch import nn\nclass Net(nn.Module):\n"
        "    def __init__(self, space):\n        super().__init__()\n        self.layer = nn.Linear(2, 7)\n"
        "    def forward(self, x):\n        return self.layer(x).sin()\n"
        "@functools.cache\ndef first():\n    return 2\n"
        "def angles(obs):\n    return my_util.tail(obs, first())\n"
    )
    (tmp_path / "my_util.py").write_text("def tail(obs, first):\n    return obs[first:]\n")
    (tmp_path / "rl.yaml").write_text(
        "trainable: PPO\nexecutor: inline\nname: exp\nstop: {training_iteration: 1}\n"
        "config: {env: CartPole-v1, network: my_net.py:Net, preprocess: my_net.py:angles,\n"
        "  num_workers: 0, rollout_length: 4}\n"
    )
    (tmp_path / "elsewhere").mkdir()
    subprocess.run([sys.executable, "-m", "tuner", "run", "../rl.yaml"], cwd=tmp_path / "elsewhere", check=True)
    for path in tmp_path.glob("my_*.py"):
        path.unlink()
    policy = load_policy(tuner.load(tmp_path / "elsewhere/tuner_results/exp").trials[0].checkpoint)
    assert policy._network.features.layer.out_features == 7 and policy.act(np.zeros((3, 4))).shape == (3,)


class WithRelu(PPO):
    extra_config_keys = ("slope",)

    def setup(self, config):
        super().setup(config)
        self.network.actor[1] = nn.LeakyReLU(config["slope"])


def test_a_subclass_has_keys_of_its_own_and_its_network_is_the_one_that_loads(run_inline):
    config = {**CARTPOLE, "slope": 0.3}
    [trial] = run_inline(WithRelu, config=config, stop={"training_iteration": 1}).trials
    assert load_policy(trial.checkpoint)._network.actor[1].negative_slope == 0.3
    learner = WithRelu(config)
    assert learner.reset_config({**config, "lr": 0.1}) and not learner.reset_config({**config, "slope": 0.1})
    with pytest.raises(InputError, match="config.slope: is not a setting.*extra_config_keys"):
        PPO(config)


@pytest.mark.ray
def test_remote_workers_sample_with_the_network_that_a_subclass_made(shared_ray):
    learner = trained({**CARTPOLE, "slope": 0.3, "num_workers": 1}, 1, WithRelu)
    slopes = learner.workers.foreach(lambda each: each.network.actor[1].negative_slope)
    learner.cleanup()
    assert slopes == [0.3, 0.3]


def test_a_forgotten_comma_in_the_extra_keys_is_refused():
    with pytest.raises(InputError, match="extra_config_keys: must be a tuple"):
        type("Own", (PPO,), {"extra_config_keys": "lr_decay"})(CARTPOLE)


class Fourier(nn.Module):
    """It scales its input in place, keeps a tensor as a plain attribute, and has a frozen part."""

    def __init__(self, space):
        super().__init__()
        self.projection, self.frozen = torch.randn(4, 6), nn.BatchNorm1d(6).eval()

    def forward(self, x):
        x /= 255
        return self.frozen(x @ self.projection)


def test_an_untidy_network_neither_changes_the_batch_nor_loses_a_tensor():
    donor, other = (trained({**CARTPOLE, "network": Fourier, "seed": seed}, 1) for seed in range(2))
    other.load_checkpoint(donor.save_checkpoint(""))
    assert other.network.features.projection.equal(donor.network.features.projection)
    assert not donor.network.features.frozen.running_mean.any()
    donor.network.act(states := np.ones((1, 4), np.float32), None)
    assert (states == 1).all()


def test_numbers_beside_an_image_are_scaled_by_every_row():
    network = network_for(Dict(turn=Box(0, 1), view=image(8, 8, 2)))
    rows = np.zeros((4096, network.observations.size), np.float32)
    rows[1::2, 0] = 1
    network.update_scales(rows)
    assert network.observation_scale.sd.item() == 0.5


def test_weights_of_another_shape_are_refused():
    with pytest.raises(TunerError, match="a network of another shape"):
        worker(hidden=[3]).set_weights(worker(hidden=[4]).get_weights())


def test_a_learner_on_another_device_trains_evaluates_and_saves_for_the_cpu():
    subprocess.run([sys.executable, "-m", "tests.rl.other_device"], cwd=Path(__file__).parents[2], check=True)


def test_the_learner_reserves_its_gpu_and_says_if_it_finds_none(caplog, monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: False)
    config = {**CARTPOLE, "num_gpus_for_learner": 0.5}
    assert PPO.default_resource_request({**config, "num_workers": 1}) == [{"cpu": 1, "gpu": 0.5}, {"cpu": 1}]
    assert PPO(config).network.device.type == "cpu" and "PyTorch finds none" in caplog.text
