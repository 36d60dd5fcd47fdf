"""How long each algorithm takes to reach a mean return over 100 episodes, with its defaults.

    python -m benchmarks.rl [--seeds 3] [--only ppo sb3]
    python -m benchmarks.rl --spaces
    python -m benchmarks.rl --pbt --seeds 5

Each time is that of a whole process, from its start to its exit, so tuner's includes starting Ray.
`--spaces` trains PPO on a Dict action and on images, and `--pbt` compares PBT with random search.
"""

import argparse
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

LIMIT_S = 300
CASES = {
    "ppo": ("PPO", "CartPole-v1", 475),
    "sb3": ("Stable-Baselines3's PPO", "CartPole-v1", 475),
    "a3c": ("A3C", "CartPole-v1", 400),
    "apex": ("ApexDQN", "CartPole-v1", 475),
    "pendulum": ("PPO", "Pendulum-v1", -250),
}
# Only its last evaluation counts, and leaving out the others does not change the training.
RANDOM_SEARCH = ["--set", "scheduler=fifo", "--set", "config.evaluation_interval=24"]
EXAMPLE = Path(__file__).parent.parent / "examples" / "rl" / "pbt_ppo.yaml"


def train(case, seed):
    """Prints the last mean return, and the steps taken."""
    algorithm, env, goal = CASES[case]
    if case == "sb3":
        from stable_baselines3 import PPO

        model, began = PPO("MlpPolicy", env, seed=seed, device="cpu"), time.perf_counter()

        def mean():
            return statistics.fmean(each["r"] for each in model.ep_info_buffer) if model.ep_info_buffer else 0

        model.learn(10**9, callback=lambda *_: mean() < goal and time.perf_counter() - began < LIMIT_S)
        print(mean(), model.num_timesteps)
        return
    import tuner

    with tempfile.TemporaryDirectory() as folder:
        settings = {"stop": {"episode_reward_mean": goal}, "time_budget_s": LIMIT_S, "seed": seed, "verbose": 0}
        result = tuner.run(algorithm, config={"env": env}, storage_path=folder, **settings).trials[0].last_result
    print(result["episode_reward_mean"], result["timesteps_total"])


def output_of(*arguments):
    return subprocess.run([sys.executable, *map(str, arguments)], stdout=subprocess.PIPE, text=True, check=True).stdout


def compare(cases, seeds):
    print("| Algorithm | Environment | Goal | Seconds, by seed | Thousand steps |\n|---|---|---|---|---|")
    for case in cases:
        times, steps = [], []
        for seed in range(seeds):
            began = time.perf_counter()
            mean, taken = map(float, output_of("-m", "benchmarks.rl", "--train", case, seed).split())
            seconds = time.perf_counter() - began
            times.append(f"{seconds:.0f}" if mean >= CASES[case][2] else f"missed, at {mean:.0f}")
            steps.append(f"{taken / 1000:.0f}")
        print(f"| {' | '.join(map(str, CASES[case]))} | {', '.join(times)} | {', '.join(steps)} |", flush=True)


def compare_spaces(seeds):
    import numpy as np

    import tuner
    from benchmarks.rl_tasks import Courier, Drift, Shapes

    flat = {"preprocess": np.ravel}
    rows = [
        ("Courier, untrained", {"env": Courier, "lr": 0}, 1),
        ("Courier", {"env": Courier}, 20),
        ("Shapes, convolutional", {"env": Shapes}, 8),
        ("Shapes, flat", {"env": Shapes, **flat}, 8),
        ("Drift, convolutional", {"env": Drift}, 8),
        ("Drift, flat, with the same 4 frames", {"env": Drift, **flat, "frame_stack": 4}, 8),
    ]
    print("| Task | Thousand steps | Mean of 200 greedy episodes, by seed |\n|---|---|---|")
    for name, config, iterations in rows:
        evaluation = {"evaluation_interval": iterations, "evaluation_duration": 200}
        config = {**config, **evaluation, "num_workers": 0, "seed": tuner.grid_search(list(range(seeds)))}
        with tempfile.TemporaryDirectory() as folder:
            stop = {"training_iteration": iterations}
            table = tuner.run("PPO", config=config, stop=stop, storage_path=folder, verbose=0).dataframe()
        returns = ", ".join(f"{each:.2f}" for each in table["evaluation_reward_mean"])
        print(f"| {name} | {table['timesteps_total'].max() / 1000:.0f} | {returns} |", flush=True)


def compare_pbt(seeds):
    import tuner

    print("| Seed | PBT's best trial | Its median | Random search's best | Its median |\n|---|---|---|---|---|")
    for seed in seeds:
        cells = []
        for change in ([], RANDOM_SEARCH):
            with tempfile.TemporaryDirectory() as folder:
                where = ["--storage-path", folder, "--name", "run", "--set", f"seed={seed}", "--set", "verbose=0"]
                output_of("-m", "tuner", "run", EXAMPLE, *where, *change)
                finals = tuner.load(f"{folder}/run").dataframe()["evaluation_reward_mean"]
            cells += [f"{finals.max():,.0f}", f"{finals.median():,.0f}"]
        print(f"| {seed} | {' | '.join(cells)} |", flush=True)


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--seeds", type=int, default=3)
    parser.add_argument("--first-seed", type=int, default=0, help="for --pbt")
    parser.add_argument("--only", nargs="+", choices=list(CASES), default=list(CASES))
    parser.add_argument("--spaces", action="store_true", help="train on a Dict action and on images instead")
    parser.add_argument("--pbt", action="store_true", help="compare PBT with random search instead")
    parser.add_argument("--train", nargs=2, help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.train:
        train(options.train[0], int(options.train[1]))
    elif options.spaces:
        compare_spaces(options.seeds)
    elif options.pbt:
        compare_pbt(range(options.first_seed, options.first_seed + options.seeds))
    else:
        compare(options.only, options.seeds)


if __name__ == "__main__":
    main()
