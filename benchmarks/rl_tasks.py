"""Small tasks for `benchmarks.rl`: one with a Dict action, and two that are seen as images."""

import gymnasium as gym
import numpy as np


class Courier(gym.Env):
    """Steer to a parcel, and pick it up with the tool of its kind and a closed grip. Each parcel pays 1."""

    observation_space = gym.spaces.Dict(offset=gym.spaces.Box(-10, 10, (2,)), kind=gym.spaces.Discrete(3))
    action_space = gym.spaces.Dict(
        velocity=gym.spaces.Box(-2, 2, (2,)),
        hand=gym.spaces.Tuple([gym.spaces.Discrete(3), gym.spaces.MultiBinary(1)]),
    )

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, np.zeros(2)
        self._new_parcel()
        return self._observation(), {}

    def step(self, action):
        self.time += 1
        self.place = (self.place + action["velocity"]).clip(-5, 5)
        tool, grip = action["hand"]
        is_picked_up = np.linalg.norm(self.parcel - self.place) < 1.5 and tool == self.kind and grip[0]
        if is_picked_up:
            self._new_parcel()
        return self._observation(), float(is_picked_up), False, self.time == 50, {}

    def _new_parcel(self):
        self.parcel, self.kind = self.np_random.uniform(-5, 5, 2), int(self.np_random.integers(3))

    def _observation(self):
        return {"offset": (self.parcel - self.place).astype(np.float32), "kind": self.kind}


class Shapes(gym.Env):
    """One of four shapes lies somewhere in a noisy image. Naming it pays 1, and ends the episode."""

    SHAPES = np.array([*"111101111", *"010111010", *"101010101", *"111010010"]).reshape(4, 3, 3) == "1"
    observation_space, action_space = gym.spaces.Box(0, 255, (16, 16, 1), np.uint8), gym.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.shape, (top, left) = self.np_random.integers(4), self.np_random.integers(14, size=2)
        self.image = self.np_random.integers(64, size=(16, 16, 1), dtype=np.uint8)
        self.image[top : top + 3, left : left + 3][self.SHAPES[self.shape]] = 255
        return self.image, {}

    def step(self, action):
        return self.image, float(action == self.shape), True, False, {}


class Drift(gym.Env):
    """A ball drifts over a noisy image, and each step pays 1 for naming its direction. No single frame shows that."""

    SIDE, DIRECTIONS = 16, np.array([[0, 1], [1, 0], [0, -1], [-1, 0]])
    observation_space, action_space = gym.spaces.Box(0, 255, (SIDE, SIDE, 1), np.uint8), gym.spaces.Discrete(4)

    def reset(self, seed=None, options=None):
        super().reset(seed=seed)
        self.time, self.place = 0, self.np_random.integers(self.SIDE, size=2)
        self.direction = self.np_random.integers(4)
        return self._image(), {}

    def step(self, action):
        self.time += 1
        self.place = (self.place + self.DIRECTIONS[self.direction]) % self.SIDE
        return self._image(), float(action == self.direction), self.time == 10, False, {}

    def _image(self):
        image = self.np_random.integers(64, size=self.observation_space.shape, dtype=np.uint8)
        image[:3, :3] = 255
        return np.roll(image, tuple(self.place), (0, 1))
