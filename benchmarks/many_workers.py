"""How many workers one driver feeds: light stand-ins that speak the real protocol to the real runner and journal.

    python -m benchmarks.many_workers [--workers 1000] [--seconds 20]

They all live in one other process, each with a connection of its own. Ray's own work, of placing and starting
them, is not part of this. Each trial reports ten results, under ASHA, with the given pause before each.
"""

import argparse
import heapq
import multiprocessing
import os
import resource
import selectors
import signal
import statistics
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor

import tuner
from benchmarks.stand_ins import StandInRay
from tuner.execution.transport.channel import Channel
from tuner.execution.transport.handshake import Purpose
from tuner.execution.transport.messages import Abort, Exit, Hello, Ready, Retire, Welcome
from tuner.model.executor import Job, Reply, Report

STEPS, CPUS_A_NODE, SETTLING_S = 10, 50, 3.0


class StandIn:
    def __init__(self, address, node):
        self.number, self.socket, self.channel = address.worker, address.connect(Purpose.CONTROL), Channel()
        self.job = self.reported_at = None
        self.send(Hello(node, None, 0))

    def send(self, message):
        self.socket.sendall(self.channel.frame(message))

    def report(self):
        job = self.job
        job.iteration += 1
        metrics = {"loss": job.config["x"] + 1 / job.iteration, "done": job.iteration == STEPS}
        self.reported_at = time.monotonic()
        self.send(Report(job.iteration, metrics, 0.0, 0.0))


def serve(pipe, count, pause_s, seconds):
    """Runs every stand-in. Sends back how long each result waited for its reply, once all have been up a while."""
    selector, due, waits, connected, window = selectors.DefaultSelector(), [], [], 0, (float("inf"), 0)
    selector.register(pipe, selectors.EVENT_READ)
    while True:
        has_begun = connected >= count  # a busy driver would slow the handshakes, which come one at a time
        for key, _ in selector.select(max(due[0][0] - time.monotonic(), 0) if has_begun and due else 0.1):
            if (worker := key.data) is None:
                worker = StandIn(*pipe.recv())
                selector.register(worker.socket, selectors.EVENT_READ, worker)
                if (connected := connected + 1) == count:
                    now = time.monotonic()
                    window = (now + SETTLING_S, now + SETTLING_S + seconds)
                    due = sorted((now + pause_s * number / count, number, each) for _, number, each in due)
                continue
            for message in worker.channel.feed(worker.socket.recv(65536)):
                now = time.monotonic()
                if isinstance(message, Reply) and window[0] <= now:
                    waits.append(now - worker.reported_at)
                if isinstance(message, Job):
                    worker.job = message
                if isinstance(message, Job) or message is Reply.CONTINUE:
                    heapq.heappush(due, (now + pause_s, worker.number, worker))
                elif isinstance(message, Welcome):
                    worker.send(Ready())
                elif not isinstance(message, Retire | Abort):
                    worker.send(Exit())
        now = time.monotonic()
        while has_begun and due and due[0][0] <= now:
            heapq.heappop(due)[2].report()
        if now > window[1] > 0:
            pipe.send(waits)
            return


class Measured(BaseException):
    """Ends the run at once."""


def end_the_run(*_):
    raise Measured


def measure(count, pause_s, seconds):
    ours, its = multiprocessing.Pipe()
    process = multiprocessing.get_context("spawn").Process(target=serve, args=(its, count, pause_s, seconds))
    process.start()
    its.close()
    # The stand-ins connect one at a time, so a full pipe must not block the driver that they wait for.
    sender = ThreadPoolExecutor(1)
    ray = StandInRay(lambda address, node, on_ended: sender.submit(ours.send, (address, node)))
    for number in range(count // CPUS_A_NODE):
        ray.add_node(f"node {number}", CPUS_A_NODE)
    signal.signal(signal.SIGALRM, end_the_run)
    outcome = ThreadPoolExecutor(1).submit(ours.recv)
    outcome.add_done_callback(lambda _: os.kill(os.getpid(), signal.SIGALRM))
    with tempfile.TemporaryDirectory() as folder, ray.in_place_of_ray():
        try:
            tuner.run(
                lambda config: None, config={"x": tuner.uniform(0, 1)}, metric="loss", mode="min", num_samples=-1,
                time_budget_s=3600, search_alg="random", scheduler=tuner.schedulers.ASHAScheduler(max_t=STEPS),
                address="stand-in", storage_path=folder, verbose=0,
            )  # fmt: skip
        except Measured:
            waits = outcome.result()
    process.join()
    return len(waits) / seconds, statistics.median(waits), statistics.quantiles(waits, n=100)[-1]


def main():
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--workers", type=int, nargs="+", default=[1000])
    parser.add_argument("--pauses", type=float, nargs="+", default=[1.0, 0.0], help="seconds before each result")
    parser.add_argument("--seconds", type=float, default=20)
    options = parser.parse_args()
    resource.setrlimit(resource.RLIMIT_NOFILE, (resource.getrlimit(resource.RLIMIT_NOFILE)[1],) * 2)
    print("| Workers | Pause | Results/s | Median wait | 99th percentile |\n|---|---|---|---|---|")
    for count in options.workers:
        for pause_s in options.pauses:
            rate, median, slowest = measure(count, pause_s, options.seconds)
            print(
                f"| {count:,} | {pause_s:g} s | {rate:,.0f} | {median * 1000:.1f} ms | {slowest * 1000:.0f} ms |",
                flush=True,
            )


if __name__ == "__main__":
    main()
