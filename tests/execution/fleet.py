"""A cluster for tests of the executor. Ray is a stand-in, and each worker is a thread."""

import threading
from pathlib import Path

from benchmarks.stand_ins import StandInRay
from tests.execution.support import NoCapture
from tuner.execution.transport.client import DriverClient
from tuner.execution.transport.handshake import Purpose
from tuner.execution.transport.messages import Exit, Hello, Ready
from tuner.model.executor import Job, Reply, Report
from tuner.storage.files import TrialFiles, checkpoint_key


class Dies(Exception):
    """With Ray's error, and the fork server's exit code."""


class Stopped(Exception):
    pass


class Running:
    """A job, as the function that plays it sees it."""

    def __init__(self, job, node, link, files):
        self.job, self.node, self.link, self._files = job, node, link, files

    def report(self, saves=False, **metrics):
        job = self.job
        job.iteration += 1
        key = checkpoint_key(job.trial, job.attempt, job.iteration) if saves else None
        if key:
            self._files.put(key, lambda folder: Path(folder, "state").touch())
        self.link.send(Report(job.iteration, {"node": self.node, **metrics}, 0.0, 0.0, key))
        if self.link.receive() is not Reply.CONTINUE:
            raise Stopped


class Fleet(StandInRay):
    def __init__(self, run, folder):
        super().__init__(lambda *arguments: threading.Thread(target=self._work, args=arguments, daemon=True).start())
        self._run, self._files = run, TrialFiles(str(folder), is_durable=False)
        self.broken, self.before_ready = set(), lambda node: None
        self.welcomes, self.begun, self.running = {}, [], set()

    def run(self, play=lambda trial: trial.report(), trainable=lambda config: None, **settings):
        self._play = play
        with self.in_place_of_ray():
            return self._run(trainable, address="stand-in", **settings)

    def _work(self, address, node, on_ended):
        if node in self.broken:
            return on_ended(RuntimeError("No module named 'tuner'"), None)
        try:
            link = DriverClient(address, address.connect(Purpose.CONTROL), NoCapture())
        except OSError:  # the run has ended
            return None
        link.send(Hello(node, None, 0))
        self.welcomes[node] = link.receive()
        self.before_ready(node)
        link.send(Ready())
        while isinstance(job := link.receive(), Job):
            self.begun.append((job.trial, node))
            self.running.add(job)
            try:
                failure = self._play(Running(job, node, link, self._files))
            except Stopped:
                failure = None
            except Dies as death:
                return on_ended(*death.args)
            finally:
                self.running.remove(job)
            link.send(Exit(failure))
        link.close()
        return on_ended(None, None)
