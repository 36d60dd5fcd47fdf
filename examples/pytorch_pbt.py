"""PBT over a PyTorch network, with checkpoints as files: python examples/pytorch_pbt.py"""

import os
import tempfile

import torch
from sklearn.datasets import load_digits

import tuner
from tuner.schedulers import PopulationBasedTraining

EPOCHS = 12


def train(config, images, labels):
    x, y = torch.tensor(images, dtype=torch.float32), torch.tensor(labels)
    model = torch.nn.Sequential(torch.nn.Linear(64, 64), torch.nn.ReLU(), torch.nn.Linear(64, 10))
    optimizer, start = torch.optim.SGD(model.parameters(), **config), 0
    if saved := tuner.get_checkpoint():
        state = torch.load(os.path.join(saved.path, "state.pt"))
        model.load_state_dict(state["model"])
        optimizer.load_state_dict(state["optimizer"])
        optimizer.param_groups[0].update(config)  # the checkpoint may be a donor's, with the donor's values
        start = state["epoch"]
    for epoch in range(start + 1, EPOCHS + 1):
        for batch in torch.randperm(1400).split(32):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(x[batch]), y[batch]).backward()
            optimizer.step()
        accuracy = (model(x[1400:]).argmax(1) == y[1400:]).float().mean()
        with tempfile.TemporaryDirectory() as folder:
            state = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "epoch": epoch}
            torch.save(state, os.path.join(folder, "state.pt"))
            tuner.report({"accuracy": accuracy}, checkpoint=tuner.Checkpoint.from_directory(folder))


if __name__ == "__main__":
    images, labels = load_digits(return_X_y=True)
    analysis = tuner.run(
        tuner.with_parameters(train, images=images / 16, labels=labels),
        config={"lr": tuner.loguniform(1e-3, 1), "momentum": tuner.uniform(0.5, 0.95)},
        metric="accuracy",
        mode="max",
        num_samples=6,
        scheduler=PopulationBasedTraining(perturbation_interval=3),
        keep_checkpoints_num=1,
    )
    print(f"Accuracy {analysis.best_result['accuracy']:.3f}, with the schedule {analysis.schedule()}")
