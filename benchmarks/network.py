"""A search on nodes that have their own network namespace, address and folders, with faults between them.

    sudo unshare --net python -m benchmarks.network [--delay-ms 20] [--seed 0] [--bucket]

It needs Linux, root and iproute2. This process is the only router, so no packet goes anywhere else. It delays each
one, resets connections, kills tuner's helper processes, and cuts nodes off. Then the results are checked.
"""

import argparse
import os
import random
import secrets
import shutil
import subprocess
import sys
import tempfile
import time
from collections import Counter
from contextlib import ExitStack, suppress
from pathlib import Path

import psutil

from benchmarks import bucket_server
from benchmarks.network_nodes import Network, address_of

DRIVER = Path(__file__).with_name("network_driver.py")
PORT, RAY_PORT, MINIO_PORT = 7000, 6379, 9000
TURNS = 120
SHORT_PARTITION_S, LONG_PARTITION_S = 12, 90  # Ray gives a node up between the two


def start_ray(node, *options):
    ray = str(Path(sys.executable).with_name("ray"))
    common = ["--block", f"--node-ip-address={node.address}", f"--object-store-memory={2**28}"]
    node.start([ray, "start", *common, *options], log="ray.log")
    while "Ray runtime started" not in node.read("ray.log"):
        time.sleep(0.2)


def start_minio(node):
    node.path(f"minio/{bucket_server.BUCKET}").mkdir(parents=True)
    account = [f"MINIO_ROOT_USER={bucket_server.KEY_ID}", f"MINIO_ROOT_PASSWORD={bucket_server.SECRET}"]
    command = [f"{sys.prefix}/minio/bin/minio", "server", "minio", "--address", f"{node.address}:{MINIO_PORT}"]
    node.start(["env", "MINIO_UPDATE=off", "MINIO_BROWSER=off", "MINIO_CI_CD=on", *account, *command], log="minio.log")
    while "API:" not in node.read("minio.log"):
        time.sleep(0.2)


def kill_a_helper(node, rng):
    """An actor, a fork server or a guard. A trial's own process looks like the fork server that is its parent."""

    def kind(process):
        command = " ".join(process.cmdline())
        if "fork_server" in command and "TrialActor" in " ".join(process.parent().cmdline()):
            return "fork server"
        return "actor" if command.startswith("ray::TrialActor") else "guard" if "tuner-guard" in command else None

    helpers = []
    for process in node.processes():
        with suppress(psutil.Error):
            helpers += [(name, process)] if (name := kind(process)) else []
    if helpers:
        name, process = rng.choice(helpers)
        with suppress(psutil.Error):
            process.kill()
            return name
    return None


def reset_connections(node, *selection):
    return len(node.run(["ss", "--kill", "--tcp", "--no-header", "state", "established", *selection]).splitlines())


def torment(network, head, workers, driver, rng):
    done = Counter()

    def ends_within(seconds):
        with suppress(subprocess.TimeoutExpired):
            driver.wait(seconds)
        return driver.poll() is not None

    while not head.path("begun").exists() and not ends_within(0.2):
        pass
    partitions = {10: (workers[0], SHORT_PARTITION_S), TURNS - 1: (workers[1], LONG_PARTITION_S)}
    for turn in range(TURNS):
        if ends_within(rng.uniform(0, 1)):
            break
        node = rng.choice([head, *workers])
        if turn in partitions:
            node, seconds = partitions[turn]
            print(f"Cutting {node.address} off for {seconds} s", file=sys.stderr)
            with network.cut_off(node):
                ends_within(seconds)
            done[f"partitions of {seconds} s"] += 1
        elif (fault := rng.random()) < 0.7:
            done["of tuner's connections reset"] += reset_connections(node, f"( sport = :{PORT} or dport = :{PORT} )")
        elif fault < 0.8:
            others = f"( not dst {node.address} and not dst 127.0.0.1 )"
            done["connections reset, Ray's among them"] += reset_connections(node, others)
        elif name := kill_a_helper(rng.choice(workers), rng):
            done[f"{name}s killed"] += 1
    return done


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--delay-ms", type=float, default=20, help="each way")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--bucket", action="store_true", help="keep the experiments in a MinIO on a fourth node")
    options = parser.parse_args()
    with ExitStack() as stack:
        private = stack.enter_context(tempfile.TemporaryDirectory(prefix="n", dir="/tmp"))
        variables = {
            "HOME": private, "TMPDIR": private, "RAY_TMPDIR": private, "TUNER_PORT": str(PORT),
            "RAY_AUTH_MODE": "token", "RAY_AUTH_TOKEN": secrets.token_hex(32), "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "1",
            **bucket_server.environment(MINIO_PORT), "AWS_ENDPOINT_URL": f"http://{address_of(4)}:{MINIO_PORT}",
            "NO_PROXY": address_of(4),
        }  # fmt: skip
        network = stack.enter_context(Network(options.delay_ms / 1000, private, {**os.environ, **variables}))
        head, *workers = (network.add_node() for _ in range(3))
        if options.bucket:
            start_minio(network.add_node())
        for node in (head, *workers):  # with this file, Ray does not ask which cloud it is on
            node.path("ray_bootstrap_config.yaml").write_text("{}")
        start_ray(head, "--head", "--num-cpus=0", f"--port={RAY_PORT}", "--include-dashboard=false")
        for node in workers:
            start_ray(node, "--num-cpus=1", f"--address={head.address}:{RAY_PORT}")
        for source in (DRIVER, DRIVER.with_name("large_checkpoint.py")):  # only the head has the user's code
            shutil.copy(source, head.path(source.name))
        storage = f"s3://{bucket_server.BUCKET}" if options.bucket else "results"
        command = [sys.executable, DRIVER.name, f"{head.address}:{RAY_PORT}", storage]
        code = head.start([*command, "checkpoint"]).wait()
        driver = head.start([*command, "faults"])
        for name, count in torment(network, head, workers, driver, random.Random(options.seed)).items():
            print(f"{count:6} {name}", flush=True)
        return driver.wait() or code


if __name__ == "__main__":
    sys.exit(main())
