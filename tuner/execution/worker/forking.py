"""Whether a fork of a process that has imported the user's code is as good as a new process, and making it so."""

from __future__ import annotations

import atexit
import fcntl
import gc
import io
import os
import random
import signal
import stat
import sys
import tempfile
import threading
import weakref
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from typing import Any

from tuner.execution.after_import import AfterImport
from tuner.execution.script.own_code import own_path_test
from tuner.execution.worker.script_exit import files_among, flush
from tuner.execution.worker.shared_state import SharedState

# Their libraries start them again in a child, or do without.
_HARMLESS_THREADS = ("jemalloc_bg_thd", "tqdm_monitor")
_OMP_PAUSE_SOFT = 1


class ParentState:
    """What imports have left in the parent that its children would otherwise share, or lose."""

    def __init__(self) -> None:
        self._own_descriptors = set(_descriptors())
        self._exit_handler: str | None = None
        self._entropy: set[int] = set()
        self._unseeded: weakref.WeakSet[random.Random] = weakref.WeakSet()
        self._bit_generators: list[Any] = []
        self._offsets: dict[int, int] = {}
        self._folders: list[str] = []
        self._on_child_exit: Any = signal.SIG_DFL
        self.files: list[io.IOBase] = []
        self.shared: SharedState

    @contextmanager
    def importing(self) -> Iterator[None]:
        """Notes the user's exit handlers, temporary folders, and the generators that the operating system seeds."""
        register, seed, make_folder = atexit.register, random.Random.seed, tempfile.mkdtemp

        def note_handler(*arguments: Any, **keywords: Any) -> Any:
            caller = sys._getframe(1).f_code.co_filename  # no file, if an extension module is being imported
            if os.path.isfile(caller) and own_path_test()(caller):
                self._exit_handler = caller
            return register(*arguments, **keywords)

        def note_folder(*arguments: Any, **keywords: Any) -> Any:
            self._folders.append(os.fsdecode(folder := make_folder(*arguments, **keywords)))
            return folder

        def note_seed(generator: random.Random, a: Any = None, version: int = 2) -> None:
            (self._unseeded.add if a is None else self._unseeded.discard)(generator)
            seed(generator, a, version)

        def note_entropy(module: Any) -> None:
            def draw(bits: int) -> int:
                self._entropy.add(entropy := random.SystemRandom().getrandbits(bits))
                return entropy

            module.bit_generator.randbits = draw

        with ExitStack() as undo, AfterImport({"numpy.random": note_entropy}):
            for owner, name, new in (
                (atexit, "register", note_handler),
                (tempfile, "mkdtemp", note_folder),
                (random.Random, "seed", note_seed),
            ):
                undo.callback(setattr, owner, name, getattr(owner, name))
                setattr(owner, name, new)
            yield

    def obstacle(self) -> str | None:
        """Why a fork would differ from a new process, if it would."""
        if self._exit_handler:
            return f"{self._exit_handler} registers an exit handler when it is imported"
        if threads := _other_threads():
            return f"importing its code leaves a thread running ({threads[0]})"
        with suppress(ChildProcessError):
            os.waitid(os.P_ALL, 0, os.WEXITED | os.WNOHANG | os.WNOWAIT)
            return "importing its code starts a process"
        if any(stat.S_ISSOCK(mode) for mode in self._opened().values()):
            return "importing its code opens a socket"
        return None

    def freeze(self) -> None:
        """Call it after the imports, and before the first fork."""
        gc.collect()
        objects = gc.get_objects()
        self.files += files_among(objects)
        flush(self.files)  # or each child would write the same again
        if kind := getattr(sys.modules.get("numpy.random"), "BitGenerator", None):
            generators = (each for each in objects if issubclass(type(each), kind))
            self._bit_generators += [each for each in generators if _entropy_of(each) in self._entropy]
        for descriptor, mode in self._opened().items():
            if stat.S_ISREG(mode) and fcntl.fcntl(descriptor, fcntl.F_GETFL) & os.O_ACCMODE != os.O_WRONLY:
                self._offsets.setdefault(descriptor, os.lseek(descriptor, 0, os.SEEK_CUR))
        self.shared = SharedState(self._opened(), self._folders)
        # The parent must reap its children itself.
        self._on_child_exit = signal.signal(signal.SIGCHLD, signal.SIG_DFL) or self._on_child_exit
        gc.freeze()  # a child's collections would write to every page that holds an object

    def set_up_child(self) -> None:
        if self._on_child_exit:
            signal.signal(signal.SIGCHLD, self._on_child_exit)
        for descriptor, offset in self._offsets.items():  # a fork shares its position in a file with its parent
            os.lseek(descriptor, offset, os.SEEK_SET)
        for generator in self._unseeded:
            generator.seed()
        for bit_generator in self._bit_generators:
            bit_generator.state = type(bit_generator)().state
        # The parent's finalizers are for the parent to run: one may remove a folder that later trials need.
        # They are kept here, so that what they refer to is not collected.
        self._finalizers, weakref.finalize._registry = weakref.finalize._registry, {}  # type: ignore[attr-defined]

    def _opened(self) -> dict[int, int]:
        return {number: mode for number, mode in _descriptors().items() if number not in self._own_descriptors}


def _entropy_of(bit_generator: Any) -> int | None:
    entropy = getattr(bit_generator.seed_seq, "entropy", None)
    return entropy if isinstance(entropy, int) else None


def _descriptors() -> dict[int, int]:
    modes = {}
    for number in map(int, os.listdir("/proc/self/fd")):
        with suppress(OSError):
            modes[number] = os.fstat(number).st_mode
    return modes


def _other_threads() -> list[str]:
    """A fork has none of its parent's threads, and may wait for ever for a lock that one of them held."""
    if _thread_names():
        _stop_thread_pools()
    return _thread_names()


def _thread_names() -> list[str]:
    in_python = {thread.native_id: thread.name for thread in threading.enumerate()}
    names = []
    for number in set(map(int, os.listdir("/proc/self/task"))) - {os.getpid()}:
        with suppress(OSError), open(f"/proc/self/task/{number}/comm") as file:
            names.append(in_python.get(number) or file.read().strip())
    return [name for name in names if name not in _HARMLESS_THREADS]


def _stop_thread_pools() -> None:
    """OpenMP stops its pool when it is asked to, and OpenBLAS before a fork. Each starts a new one when needed."""
    from threadpoolctl import ThreadpoolController

    for library in ThreadpoolController().select(user_api="openmp").lib_controllers:
        with suppress(AttributeError):
            library.dynlib.omp_pause_resource_all(_OMP_PAUSE_SOFT)
    if (child := os.fork()) == 0:
        os._exit(0)
    os.waitpid(child, 0)
