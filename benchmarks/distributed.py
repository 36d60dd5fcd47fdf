"""The asynchronous optimizer beside waiting in order, its use of the object store, and `pack` beside pickle.

python -m benchmarks.distributed [--only straggler store pack]
"""

import argparse
import pickle
import time
import timeit

import numpy as np
import ray
from sklearn.datasets import load_sample_images

from tuner.distributed import AsyncOptimizer, SyncOptimizer, WorkerSet, pack, unpack


class Worker:
    """Sampling is a sleep, as if on a machine of its own. Worker 1 is ten times slower."""

    def __init__(self, index_worker, size, sample_s):
        self.weights, self.sample_s = np.zeros(size, np.float32), sample_s * (10 if index_worker == 1 else 1)

    def get_weights(self):
        return [self.weights]

    def set_weights(self, weights):
        [self.weights] = weights

    def sample(self):
        time.sleep(self.sample_s)
        return [0] * 32

    def compute_gradients(self, batch):
        return [self.weights - 1], {}

    def apply_gradients(self, gradients):
        self.weights = self.weights - 0.01 * gradients[0]


def gradient_of(worker, weights):
    worker.set_weights(weights)
    return worker.compute_gradients(worker.sample())[0]


def in_order_per_second(workers, count):
    """Asynchronous too, but it takes the workers in turn."""
    local, actors = workers.local_worker(), workers.remote_workers()
    queue = [(actor, actor.tuner_apply.remote(gradient_of, local.get_weights())) for actor in actors]
    began = time.perf_counter()
    for _ in range(count):
        actor, call = queue.pop(0)
        local.apply_gradients(ray.get(call))
        queue.append((actor, actor.tuner_apply.remote(gradient_of, local.get_weights())))
    return count / (time.perf_counter() - began)


def straggler():
    with WorkerSet(Worker, {"size": 10_000, "sample_s": 0.01}, num_workers=3) as workers:
        in_order = in_order_per_second(workers, 150)
        optimizer = AsyncOptimizer(workers, grads_per_step=1000)
        began = time.perf_counter()
        ours = len(optimizer.step()) / (time.perf_counter() - began)
    print(f"Gradients a second: {ours:.0f} as they arrive, {in_order:.0f} in order; {ours / in_order:.1f}× (target 3×)")


def store_mb():
    from ray._private.internal_api import get_memory_info_reply, get_state_from_address

    return get_memory_info_reply(get_state_from_address()).store_stats.object_store_bytes_used / 2**20


def store():
    for make in (lambda workers: AsyncOptimizer(workers, grads_per_step=1), SyncOptimizer):
        with WorkerSet(Worker, {"size": 2**16, "sample_s": 0}, num_workers=3) as workers:
            optimizer, used = make(workers), []
            for step in range(1, 10_001):
                optimizer.step()
                used += [store_mb()] if step % 100 == 0 else []
        peaks = f"{max(used[:20]):.2f} MB in the first 2,000 steps, {max(used[-20:]):.2f} MB in the last"
        print(f"{type(optimizer).__name__}, 10,000 steps with weights of 0.25 MB: the object store peaks at {peaks}")


def image_batches():
    rng = np.random.default_rng(0)
    frames = np.zeros((512, 84, 84, 4), np.uint8)
    for frame in frames:
        for x, y, size, shade in rng.integers([0, 0, 2, 1], [80, 80, 12, 255], (12, 4)):
            frame[x : x + size, y : y + size] = shade
    corners = rng.integers(300, size=(256, 2))
    photos = np.array([load[x : x + 96, y : y + 96] for load in load_sample_images().images for x, y in corners])
    return {"Game-like frames": frames, "Photographs": photos, "Photographs as float32": photos / np.float32(255)}


def packing():
    print("| Batch | Pickle, MB | `pack`, MB | Pickle, MB/s | `pack` | Unpickle | `unpack` |\n|" + "---|" * 7)
    for name, images in image_batches().items():
        plain, packed, megabytes = pickle.dumps(images, 5), pack(images), images.nbytes / 1e6
        calls = ((pickle.dumps, images, 5), (pack, images), (pickle.loads, plain), (unpack, packed))
        rates = [megabytes / min(timeit.repeat(lambda c=c: c[0](*c[1:]), number=1, repeat=5)) for c in calls]
        cells = " | ".join(f"{rate:,.0f}" for rate in rates)
        print(f"| {name} | {len(plain) / 1e6:.1f} | {len(packed) / 1e6:.1f} | {cells} |")


def main():
    parts = {"straggler": straggler, "store": store, "pack": packing}
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--only", nargs="+", choices=list(parts), default=list(parts))
    for name in parser.parse_args().only:
        parts[name]()


if __name__ == "__main__":
    main()
