import re

import pytest

from tests.docs.pages import run_program


@pytest.mark.ray
def test_the_winners_policy_acts(shared_ray, tmp_path, capsys):
    assert re.fullmatch(r"(0\.001|1e-05) [01]", run_program("docs/how-to/rl.md", tmp_path, capsys))
