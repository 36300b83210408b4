import os
import re
import shutil

import pytest
from shipped import DEPLOY, run

UNIT = (DEPLOY / "systemd/outrigger.service").read_text()
UNIT = UNIT.replace("/usr/local/bin/outrigger", os.environ["OUTRIGGER_BIN"])


def setting(name):
    return re.search(rf"^{name}=(.*)", UNIT, re.MULTILINE)[1]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="the unit is not verified: systemd-analyze is missing")
def test_systemd_finds_nothing(tmp_path):
    (tmp_path / "outrigger.service").write_text(UNIT)
    result = run("systemd-analyze", "verify", tmp_path / "outrigger.service")
    # An unknown setting is only a warning.
    assert result.returncode == 0, result.stderr
    assert "outrigger.service" not in result.stderr


def test_a_bad_file_fails_a_reload_and_stops_the_restarts(tmp_path):
    env = {"OUTRIGGER_CONFIG": tmp_path / "outrigger.toml", "OUTRIGGER_DATA_DIR": tmp_path}
    env["OUTRIGGER_CONFIG"].write_text("[retry]\nmax_retries = 1")
    assert run(*setting("ExecReload").split(), env=env).returncode == 0
    env["OUTRIGGER_CONFIG"].write_text("[retry]\nmax_retrys = 1")
    assert run(*setting("ExecReload").split(), env=env).returncode != 0
    assert run(setting("ExecStart"), env=env, timeout=30).returncode == int(setting("RestartPreventExitStatus"))
