import subprocess
import sys

from tests.release.surface import SNAPSHOT, facts, surface


def test_nothing_that_was_released_has_gone_and_nothing_is_added_by_accident():
    released, now = facts(SNAPSHOT.read_text().splitlines()), facts(surface())
    assert sorted(released - now) == [], "Programs that use these must keep working."
    assert sorted(now - released) == [], "If these are meant to be public, run: python -m tests.release.surface"


def test_importing_everything_in_the_core_loads_neither_torch_nor_a_logger():
    heavy = {"torch", "gymnasium", "mlflow", "tensorboard", "ray"}
    source = f"from tuner import *; import sys; print(sorted({heavy} & set(sys.modules)))"
    assert subprocess.run([sys.executable, "-c", source], capture_output=True, text=True, check=True).stdout == "[]\n"
