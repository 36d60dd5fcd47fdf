"""A worker sees what the script set up. Each case runs a script, and then a fresh Python as its worker."""

import json
import os
import pickle
import py_compile
import subprocess
import sys
from pathlib import Path
from textwrap import dedent

import pytest

from tests.execution.rays import script

ROOT = str(Path(__file__).parents[2])
SHIP = """
import cloudpickle, io, json, pickle
from tuner.execution.script.pickling import Pickler
from tuner.execution.script.code_shipping import Sources
Pickler(code := io.BytesIO()).dump(train)
with open("sources.pkl", "wb") as file:
    pickle.dump((Sources.of(train), code.getvalue()), file)
print(json.dumps([train][0](), default=str))  # as an executor would, and not as a call that the script makes
"""
WORK = """
import json, pickle, sys, threading
sys.path.remove("")
sources, train = pickle.load(open("sources.pkl", "rb"))
sources.install(*sys.argv[1:])
assert "ray" not in sys.modules and threading.active_count() == 1
print(json.dumps(pickle.loads(train)(), default=str))
"""


class Project:
    def __init__(self, folder):
        self.folder = folder

    def write(self, **files):
        for name, text in files.items():
            path = self.folder / (name.replace("__", "/").replace("INIT", "__init__") + ".py")
            path.parent.mkdir(parents=True, exist_ok=True)
            path.write_text(dedent(text))

    def python(self, *arguments):
        environment = {**os.environ, "PYTHONPATH": ROOT, "PYTHONDONTWRITEBYTECODE": ""}
        done = subprocess.run(
            [sys.executable, *arguments], cwd=self.folder, env=environment, capture_output=True, text=True
        )
        assert done.returncode == 0, done.stderr
        self.stderr = done.stderr
        return done.stdout.splitlines()[-1]

    def script(self, text, *arguments):
        """What the script's `train` gives inline."""
        self.write(main=dedent(text) + SHIP)
        return json.loads(self.python("main.py", *arguments))

    def worker(self, *arguments):
        return json.loads(self.python("-c", WORK, *arguments))


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path)


def test_edits_and_their_pyc_files_do_not_reach_a_worker(project, tmp_path):
    project.write(helper="V = 1\ndef fail():\n    raise ValueError('old')\n", late="V = 1", space__gone="V = 1")
    inline = project.script("""
        import helper, traceback
        def train():
            import late, space.gone
            try:
                helper.fail()  # as it ran
            except ValueError:
                text = traceback.format_exc()
            return helper.V, late.V, space.gone.V, late.__file__, "as it ran" in text, "('old')" in text
    """)
    project.write(helper="V = 2\ndef fail():\n    raise ValueError('new')\n", late="V = 2", main="")
    for name in ("helper.py", "late.py"):
        py_compile.compile(tmp_path / name, invalidation_mode=py_compile.PycInvalidationMode.UNCHECKED_HASH)
    (tmp_path / "space").rename(tmp_path / "moved")
    assert project.worker() == inline == [1, 1, 1, str(tmp_path / "late.py"), True, True]
    assert project.worker(str(tmp_path / "scratch")) == inline  # another node that shares the files


@pytest.mark.parametrize("is_installed", [False, True])
def test_a_package_may_edit_the_path_and_replace_itself(project, tmp_path, is_installed):
    project.write(
        target__vision__INIT="""
            import importlib, os, sys
            if hasattr(sys, "loading_vision"):
                raise ImportError("recursion is detected")
            sys.loading_vision = True
            sys.path.insert(0, os.path.join(os.path.dirname(__file__), "native"))
            del sys.modules["vision"]
            importlib.import_module("vision").IS_SET_UP = True
            del sys.path[0], sys.loading_vision
        """,
        target__vision__native__vision="V = 7",
    )
    if is_installed:
        (tmp_path / "target/vision-1.dist-info").mkdir()
        (tmp_path / "target/vision-1.dist-info/RECORD").write_text("vision/__init__.py,,\n")
    project.script("""
        import sys
        sys.path.insert(0, "target")
        import vision
        def train():
            return vision.V, vision.IS_SET_UP
    """)
    assert project.worker() == [7, True]
    sources, _ = pickle.loads((tmp_path / "sources.pkl").read_bytes())
    assert (str(tmp_path / "target/vision/__init__.py") in sources.snapshot.contents) is not is_installed


def test_pythons_own_settings(project):
    project.write(
        options="""
            import argparse, multiprocessing, sys, warnings
            parser = argparse.ArgumentParser()
            parser.add_argument("--epochs", type=int)
            args = parser.parse_args()
            multiprocessing.set_start_method("spawn")
            sys.setrecursionlimit(2000)
            warnings.warn("old", DeprecationWarning)
            class Odd(UserWarning): pass
        """
    )
    script = """
        import csv, decimal, locale, multiprocessing, os, sys, warnings, options
        sys.setrecursionlimit(4321)
        os.umask(0o027)
        locale.setlocale(locale.LC_ALL, "C")
        decimal.getcontext().prec = 5
        csv.field_size_limit(999)
        warnings.simplefilter("error")
        warnings.simplefilter("ignore", options.Odd)
        def train():
            warnings.warn("ignored", options.Odd)
            try:
                warnings.warn("raised")
            except UserWarning:
                return [options.args.epochs, sys.getrecursionlimit(), os.umask(0), locale.setlocale(locale.LC_ALL),
                        decimal.Decimal(1) / 3, csv.field_size_limit(), multiprocessing.get_start_method()]
    """
    assert (
        project.script(script, "--epochs", "50") == project.worker() == [50, 4321, 0o027, "C", "0.33333", 999, "spawn"]
    )


def test_libraries_are_set_up_as_a_trial_imports_them(project):
    inline = project.script("""
        import matplotlib, numpy, pandas, sklearn, sys, torch
        numpy.seterr(divide="raise")
        numpy.set_printoptions(precision=2)
        torch.set_default_dtype(torch.float64)
        torch.use_deterministic_algorithms(True, warn_only=True)
        torch.backends.cudnn.benchmark = True
        torch.backends.cuda.matmul.allow_tf32 = True
        torch.set_num_threads(7)
        sklearn.set_config(transform_output="pandas")
        pandas.set_option("display.max_rows", 3)
        pandas.options.display.float_format = lambda x: "float"
        matplotlib.use("svg")
        matplotlib.rcParams["figure.dpi"] = 33
        def train():
            early = sys.modules.keys() & {"matplotlib", "numpy", "pandas", "sklearn", "torch"}
            import matplotlib.pyplot, numpy, pandas, sklearn, torch
            return [len(early), torch.get_num_threads() == 7, numpy.geterr()["divide"], numpy.array([1 / 3]),
                    torch.ones(1).dtype, torch.is_deterministic_algorithms_warn_only_enabled(),
                    torch.backends.cudnn.benchmark, torch.backends.cuda.matmul.allow_tf32,
                    sklearn.get_config()["transform_output"], pandas.get_option("display.max_rows"),
                    pandas.Series([0.5]).to_string(), matplotlib.get_backend(), matplotlib.pyplot.figure().dpi]
    """)
    assert inline[:3] == [5, True, "raise"]
    assert project.worker() == [0, False, *inline[2:]]


def test_log_lines_show_once_and_in_the_scripts_format(project, tmp_path):
    project.write(
        helper="""
            import logging
            log = logging.getLogger("helper")
            log.addHandler(logging.StreamHandler())
            log.setLevel(logging.ERROR)
        """
    )
    project.script("""
        import helper, logging, subprocess, sys
        class Loud(logging.Formatter):
            def format(self, record):
                return super().format(record).upper()
        logging.basicConfig(level=logging.INFO, format="<%(name)s> %(message)s")
        logging.root.addHandler(handler := logging.FileHandler("all.log", "w"))
        handler.setFormatter(Loud())
        helper.log.setLevel(logging.DEBUG)
        logging.getLogger("noisy").setLevel(logging.ERROR)
        def train():
            helper.log.debug("detail")
            logging.getLogger("noisy").warning("noise")
            logging.info("epoch")
    """)
    inline = project.stderr
    project.worker()
    assert project.stderr == inline == "detail\n<helper> detail\n<root> epoch\n"
    assert (tmp_path / "all.log").read_text() == "DETAIL\nEPOCH\n" * 2


HELPER = """
    import dataclasses, os, random
    EPOCHS = 1
    DATA = None
    ROOT = os.path.join("a", "b")
    PID = os.getpid()
    rng = random.Random()
    settings = dict(lr=1, optimizer={"name": "sgd"})
    HOOKS = []
    model = dict(weights=[0])
    stepper = dict(of=model["weights"])
    @dataclasses.dataclass
    class Options:
        width: int = 1
    options = Options()
    class Config:
        depth = 1
        def size(self):
            return 1
        @classmethod
        def set_up(cls):
            cls.depth = int("9")
    def loss():
        return 1
    def lr(table=settings):
        return table["lr"]
    def configure(root):
        global ROOT
        ROOT = root
    def hook(function):
        HOOKS.append(function)
"""
CHANGES = {
    "helper.EPOCHS = 50": "helper.EPOCHS",
    "helper.NEW = helper.DATA = list(range(5))": "helper.NEW, helper.DATA",
    "import numpy; helper.DATA = numpy.arange(1e6).reshape(10, -1).T": "helper.DATA[7], helper.DATA.flags.writeable",
    "helper.ROOT = 'c'": "helper.ROOT",
    "helper.configure('d')": "helper.ROOT",
    "helper.settings['lr'] = 5": "helper.lr()",
    "def f():\n from helper import settings as s\n o = s['optimizer']\n o.update(name='a')\nf()": "helper.settings",
    "def override(o):\n    o.width = 3\noverride(helper.options)": "helper.options.width",
    "for k, v in {'ROOT': 'e', 'EPOCHS': 2}.items(): setattr(helper, k, v)": "helper.ROOT, helper.EPOCHS",
    "exec('helper.EPOCHS = 3')": "helper.EPOCHS",
    "original = helper.loss\nhelper.loss = lambda: original() + 1": "helper.loss()",
    "helper.Config.set_up(); helper.Config.size = lambda self: 4": "helper.Config.depth, helper.Config().size()",
    "@helper.hook\ndef mine(): return 6": "[hook() for hook in helper.HOOKS]",
    "helper.model['weights'][0] = 1": "helper.stepper, helper.stepper['of'] is helper.model['weights']",
    "import star; helper.EPOCHS = 4; star.HOOKS.append(2)": "star.EPOCHS, star.HOOKS is helper.HOOKS, star.HOOKS",
    "import plugin": "helper.HOOKS",
    "import plugin; helper.HOOKS.append('b')": "__import__('plugin') and helper.HOOKS",
    "import model; helper.EPOCHS = 7": "helper.EPOCHS, model.EPOCHS, model.STEPS",
    "helper.EPOCHS = 8; import model": "model.EPOCHS, model.STEPS",
    "import string; string.digits = '01'": "string.digits",
}


@pytest.mark.parametrize("change", CHANGES)
def test_what_the_script_set_on_a_module(project, change):
    project.write(
        helper=HELPER, model="from helper import EPOCHS\nSTEPS = EPOCHS * 10", plugin="import helper\nhelper.hook('a')"
    )
    project.write(star="from helper import *")
    inline = project.script(f"import helper\n{change}\ndef train():\n    return {CHANGES[change]}\n")
    assert project.worker() == inline
    assert project.stderr == ""


def test_what_importing_gives_is_left_to_the_workers_import(project, tmp_path):
    project.write(
        helper=HELPER,
        data="""
            BLOB, TABLE, CACHE = bytearray(10**7), None, {}
            def load():
                global TABLE
                TABLE = bytearray(10**7)
            load()
            CACHE["all"] = bytearray(10**7)
        """,
    )
    inline = project.script("""
        import data, helper
        print(helper.PID, len(data.BLOB), data.TABLE.count(1))
        helper.rng.seed(0)
        def train():
            data.BLOB.append(1)
            return helper.PID, helper.rng.random(), len(data.TABLE)
    """)
    assert [a == b for a, b in zip(project.worker(), inline, strict=True)] == [False, False, True]
    assert (tmp_path / "sources.pkl").stat().st_size < 5 * 10**6


def test_a_registry_that_refuses_duplicates_is_filled_once(project):
    project.write(
        registry="""
            MODELS = {}
            def register(name):
                def add(kind):
                    assert name not in MODELS
                    MODELS[name] = kind.__name__
                    return kind
                return add
        """,
        **{name: f"from registry import register\n@register('{name}')\nclass Net: pass" for name in ("a", "b")},
    )
    inline = project.script("""
        import a, b, registry
        @registry.register("mine")
        class Mine: pass
        def train():
            before = sorted(registry.MODELS)
            import b, a
            return before, sorted(registry.MODELS)
    """)
    assert project.worker() == inline == [["a", "b", "mine"]] * 2


def test_a_value_that_cannot_be_sent_is_named(project):
    project.write(helper=HELPER)
    left_out = project.script("""
        import helper, threading
        helper.DATA = threading.Lock()
        def train():
            return Sources.of(train).values.left_out
    """)
    assert left_out == {"helper.DATA": "cannot pickle '_thread.lock' object"}


def test_a_trials_own_workers_get_what_it_got(project):
    project.write(helper=HELPER, late="V = 1")
    project.script("""
        import csv, helper
        helper.configure("script's")
        csv.field_size_limit(999)
        def rank():
            import csv, helper, late
            return helper.ROOT, helper.EPOCHS, late.V, csv.field_size_limit()
        def train():
            if "main.py" not in sys.orig_argv:
                helper.EPOCHS = 2
                shipped = Sources.of(rank), cloudpickle.dumps(rank)
                with open("sources.pkl", "wb") as file:
                    pickle.dump(shipped, file)
        import sys
    """)
    project.write(late="V = 2")
    project.worker()
    assert project.worker() == ["script's", 2, 1, 999]


@pytest.mark.ray
def test_under_the_tuner_command_a_module_sees_the_drivers_arguments(project, tmp_path):
    project.write(
        train="""
            import sys
            ARGUMENTS = sys.argv[1:]
            def train(config):
                return {"loss": 1, "arguments": ARGUMENTS}
        """
    )
    (tmp_path / "e.yaml").write_text("trainable: train.py:train\nmetric: loss\nmode: min\nname: exp")
    project.python("-m", "tuner", "run", "e.yaml")
    best = json.loads(
        project.python("-c", "import json, tuner; print(json.dumps(tuner.load('tuner_results/exp').best_result))")
    )
    assert best["arguments"] == ["run", "e.yaml"]


@pytest.mark.ray
def test_what_the_script_sets_after_it_has_started_ray_reaches_trials(tmp_path):
    source = """
        import os, resource, socket, tuner
        from tests.execution.rays import quiet_ray
        def train(config):
            limit = resource.getrlimit(resource.RLIMIT_NOFILE)[0]
            return {"seen": [os.environ["DATA"], os.environ["PINNED"], socket.getdefaulttimeout(), limit]}
        os.environ.update(DATA="old", PINNED="script")
        resource.setrlimit(resource.RLIMIT_NOFILE, (512, hard := resource.getrlimit(resource.RLIMIT_NOFILE)[1]))
        with quiet_ray(num_cpus=1, runtime_env={"env_vars": {"PINNED": "runtime_env"}}):
            os.environ["DATA"] = "new"
            socket.setdefaulttimeout(30)
            resource.setrlimit(resource.RLIMIT_NOFILE, (hard, hard))
            assert tuner.run(train).trials[0].last_result["seen"] == ["new", "runtime_env", 30, hard]
    """
    with script(tmp_path, source) as driver:
        assert driver.wait(120) == 0
