"""The replay buffer at a capacity of 1,000,000, beside cpprb (C++) and a tree that works item by item in Python.

python -m benchmarks.replay
"""

import random
import timeit

import cpprb
import numpy as np

from tuner.rl import PrioritizedReplayBuffer

CAPACITY, ALPHA, BETA = 1_000_000, 0.6, 0.4
rng = np.random.default_rng(0)


def transitions(count):
    obs = rng.random((count, 8), np.float32)
    return {
        "obs": obs,
        "action": np.zeros(count, int),
        "reward": obs[:, 0].copy(),
        "next_obs": obs,
        "done": np.zeros(count, bool),
    }


class Ours:
    def __init__(self):
        self.buffer = PrioritizedReplayBuffer(CAPACITY, ALPHA)
        self.add_one, self.add, self.update = self.buffer.add, self.buffer.add_batch, self.buffer.update_priorities

    def sample(self, count):
        return self.buffer.sample(count, BETA)["indices"]


class Cpprb:
    def __init__(self):
        fields = {name: {"shape": rows.shape[1:] or 1, "dtype": rows.dtype} for name, rows in transitions(1).items()}
        self.buffer = cpprb.PrioritizedReplayBuffer(CAPACITY, fields, alpha=ALPHA)
        self.add_one, self.update = self.buffer.add, self.buffer.update_priorities

    def add(self, batch, priorities):
        self.buffer.add(priorities=priorities, **batch)

    def sample(self, count):
        return self.buffer.sample(count, BETA)["indexes"]


class PerItem:
    """A list of transitions, under binary sum and min trees."""

    LEAVES = 2**20

    def __init__(self):
        self.items, self.added = [None] * CAPACITY, 0
        self.sums, self.minima = [0.0] * 2 * self.LEAVES, [float("inf")] * 2 * self.LEAVES

    def add_one(self, priority=1.0, **fields):
        slot, self.added = self.added % CAPACITY, self.added + 1
        self.items[slot] = tuple(fields.values())
        self.set(slot, priority)

    def add(self, batch, priorities):
        for priority, *row in zip(priorities.tolist(), *batch.values(), strict=True):
            self.add_one(priority, **dict(zip(batch, row, strict=True)))

    def set(self, slot, priority):
        node, sums, minima = slot + self.LEAVES, self.sums, self.minima
        sums[node] = minima[node] = priority**ALPHA
        while node := node // 2:
            sums[node] = sums[2 * node] + sums[2 * node + 1]
            minima[node] = min(minima[2 * node], minima[2 * node + 1])

    def sample(self, count):
        slots = []
        for _ in range(count):
            node, mass = 1, random.random() * self.sums[1]
            while node < self.LEAVES:
                node *= 2
                if mass >= self.sums[node]:
                    mass, node = mass - self.sums[node], node + 1
            slots.append(min(node - self.LEAVES, CAPACITY - 1))
        self.batch = [np.array(column) for column in zip(*(self.items[slot] for slot in slots), strict=True)]
        self.weights = np.array([(self.minima[1] / self.sums[slot + self.LEAVES]) ** BETA for slot in slots])
        return slots

    def update(self, slots, priorities):
        for slot, priority in zip(slots, priorities.tolist(), strict=True):
            self.set(slot, priority)


def rates(buffer, calls):
    buffer.add(transitions(CAPACITY), rng.random(CAPACITY) + 0.01)
    chunk = transitions(32)
    one = {name: rows[0] for name, rows in chunk.items()}
    draws = [buffer.sample(512) for _ in range(50)]  # several, so that the updates are not all in the cache

    def combined():
        buffer.add(chunk, rng.random(32) + 0.01)
        buffer.update(buffer.sample(512), rng.random(512) + 0.01)

    cases = [
        lambda: buffer.add_one(**one),
        lambda: buffer.add(chunk, rng.random(32) + 0.01),
        lambda: buffer.sample(512),
        lambda: buffer.update(random.choice(draws), rng.random(512) + 0.01),
        combined,
    ]
    return [calls / min(timeit.repeat(case, number=calls, repeat=3)) for case in cases]


def main():
    print("| Calls a second | Insert 1 | Insert 32 | Sample 512 | Update 512 | All three, in a loop |\n|" + "---|" * 6)
    combined = []
    for name, kind, calls in (("tuner", Ours, 2000), ("cpprb", Cpprb, 2000), ("Python, item by item", PerItem, 40)):
        figures = rates(kind(), calls)
        combined.append(figures[-1])
        print(f"| {name} | {' | '.join(f'{rate:,.0f}' for rate in figures)} |", flush=True)
    ours, native, python = combined
    print(f"The loop: {ours / native:.2f}× cpprb (target 1), {ours / python:.0f}× Python (target 10)")


if __name__ == "__main__":
    main()
