"""Installs and runs the wheel as a user would: away from the checkout, with no Rust and no package index."""

import os
import re
import shutil
import subprocess
import sys
import tomllib
import zipfile
from pathlib import Path
from urllib.parse import urljoin

import pytest
from openai import DefaultHttpxClient, OpenAI

from processes import ROOT, fetch, free_port, running, wait_until_up

VERSION = tomllib.loads((ROOT / "Cargo.toml").read_text())["package"]["version"]
AGENT = """
from openai import OpenAI
reply = OpenAI().chat.completions.create(model="gpt-4.1", messages=[{"role": "user", "content": "Hello"}])
print(reply.choices[0].message.content)
"""


@pytest.fixture(scope="module")
def home(tmp_path_factory):
    folder = tmp_path_factory.mktemp("home")
    assert not folder.is_relative_to(ROOT)
    return folder


@pytest.fixture(scope="module")
def wheel(home):
    return Path(shutil.copy(os.environ["OUTRIGGER_WHEEL"], home))


@pytest.fixture(scope="module")
def env(home):
    """The PATH leads nowhere, since a system's own folders may hold Rust."""
    return {"HOME": str(home), "PATH": str(home / "bin"), "UV_OFFLINE": "1", "UV_PYTHON": sys.executable}


@pytest.fixture(scope="module", params=["pip", "uvx"])
def outrigger(request, home, wheel, env):
    """The command that each installer gives."""
    if request.param == "uvx":
        return [Path(sys.executable).with_name("uvx"), f"./{wheel.name}"]
    subprocess.run([sys.executable, "-m", "venv", home / "venv"], check=True)
    subprocess.run([home / "venv/bin/pip", "install", "--no-index", wheel], env=env, check=True)
    return [home / "venv/bin/outrigger"]


@pytest.fixture
def gateway(outrigger, home, env, upstream):
    address = f"127.0.0.1:{free_port()}"
    with running([*outrigger, "--listen", address, "--upstream", upstream.url], env, cwd=home) as process:
        wait_until_up(process, lambda: fetch(f"http://{address}/readyz"))
        yield f"http://{address}"
    assert process.returncode == 0


def test_it_holds_the_binary_and_the_licence_and_suits_any_python(wheel):
    assert wheel.name.startswith(f"outrigger-{VERSION}-py3-none-")
    with zipfile.ZipFile(wheel) as archive:
        names = archive.namelist()
        metadata = archive.read(f"outrigger-{VERSION}.dist-info/METADATA").decode()
    assert [name for name in names if ".dist-info/" not in name] == [f"outrigger-{VERSION}.data/scripts/outrigger"]
    assert any(name.endswith("/LICENSE") for name in names)
    assert "Requires-Dist" not in metadata


def test_it_proxies_the_sdk(gateway, upstream):
    client = OpenAI(base_url=f"{gateway}/v1", api_key="callers-key", http_client=DefaultHttpxClient(trust_env=False))
    reply = client.chat.completions.create(model="gpt-4.1", messages=[{"role": "user", "content": "Hello"}])
    assert reply.choices[0].message.content == "Hi"
    assert upstream.credentials == ["Bearer callers-key"]
    assert "gpt-4.1" in fetch(f"{gateway}/admin/requests")


def test_it_serves_the_console_and_every_file_that_it_loads(gateway):
    waiting, seen = [f"{gateway}/console"], set()
    while waiting:
        if (url := waiting.pop()) not in seen:
            seen.add(url)
            links = re.findall(r'(?:src=|href=|from )"([./][^"]+\.(?:js|css|svg))"', fetch(url))
            waiting += [urljoin(url, link) for link in links]
    assert f"{gateway}/console/pages/overview.js" in seen


def test_run_protects_an_unchanged_program(outrigger, home, env, upstream):
    command = [*outrigger, "run", "--upstream", upstream.url, "--", sys.executable, "-c", AGENT]
    # A dead end, should `run` fail to set the address.
    env = env | {"OPENAI_API_KEY": "callers-key", "OPENAI_BASE_URL": f"http://127.0.0.1:{free_port()}/v1"}
    result = subprocess.run(command, env=env, cwd=home, capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, "Hi\n"), result.stderr
    assert upstream.credentials == ["Bearer callers-key"]
