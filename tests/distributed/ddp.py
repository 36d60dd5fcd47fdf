"""Actors import this module. It leaves torch, which takes seconds to import, to the ranks."""

import os
import signal

import tuner

STEPS = 6


def batch(step):
    import torch

    x = torch.randn(8, 3, dtype=torch.float64, generator=torch.Generator().manual_seed(step))
    return x, x.sum(1, keepdim=True)


def model_from(weights):
    import torch

    model = torch.nn.Linear(3, 1, bias=False, dtype=torch.float64)
    model.weight.data = torch.tensor([weights], dtype=torch.float64)
    return model


def descend(model, x, y, lr):
    model.zero_grad()
    (model(x) - y).square().mean().backward()
    [weight] = model.parameters()
    weight.data -= lr * weight.grad
    return weight.data[0].tolist()


def alone(rates):
    """The weights after one process has trained on the whole batches."""
    model = model_from([0, 0, 0])
    return [descend(model, *batch(step), lr) for step, lr in enumerate(rates, 1)][-1]


def train(config, folder, has_accidents=False):
    import torch

    context, saved = tuner.get_context(), tuner.get_checkpoint()
    rank, size = context.get_world_rank(), context.get_world_size()
    assert (size, context.get_device(), context.get_local_rank()) == (2, "cpu", rank)
    weights, start = saved.load() if saved else ([0, 0, 0], 0)
    model = torch.nn.parallel.DistributedDataParallel(model_from(weights))
    (folder / f"pid-rank-{os.getpid()}").touch()
    print(f"rank {rank} begins at {start}")
    try:
        for step in range(start + 1, STEPS + 1):
            if (rank, step, start) == (1, 4, 0) and has_accidents:
                if os.fork() == 0:  # like a data loader's worker, it holds the rank's sockets
                    signal.pause()
                os.kill(os.getpid(), signal.SIGKILL)
            x, y = batch(step)
            weights = descend(model, x[rank::size], y[rank::size], config["lr"])
            if rank == 0 or config.get("all_report", True):
                loss = sum((weight - 1) ** 2 for weight in weights)
                tuner.report({"loss": loss, "weights": weights, "rank": rank}, checkpoint=(weights, step))
        if has_accidents:
            1 / (rank - 1)
            torch.distributed.barrier()
    finally:
        print(f"rank {rank} ends")
