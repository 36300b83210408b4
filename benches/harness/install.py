"""Installs pinned tools under target/bench, and reuses them until their pins change."""

import os
import shutil
import subprocess
import sys
from collections.abc import Sequence
from pathlib import Path

BENCHES = Path(__file__).resolve().parent.parent
TOOLS = BENCHES.parent / "target" / "bench"


def install_once(name: str, pins: str, commands: Sequence[Sequence[str | Path]]) -> Path:
    folder = TOOLS / name
    # An installation holds absolute paths, so it does not survive a move.
    stamp, pins = folder / ".pins", f"{folder}\n{pins}"
    if not stamp.exists() or stamp.read_text() != pins:
        print(f"Installing target/bench/{name}", file=sys.stderr)
        shutil.rmtree(folder, ignore_errors=True)
        TOOLS.mkdir(parents=True, exist_ok=True)
        for command in commands:
            if subprocess.run(command, stdout=sys.stderr, check=False).returncode:
                sys.exit(f"error: could not install {name}: `{' '.join(map(str, command))}` failed")
        stamp.write_text(pins)
    return folder


def python_packages(name: str, requirements: Path) -> Path:
    """The `bin` folder of a virtual environment."""
    programs = TOOLS / name / "bin"
    commands: list[list[str | Path]] = [
        [sys.executable, "-m", "venv", programs.parent],
        [programs / "pip", "install", "--quiet", "--disable-pip-version-check", "--no-deps", "-r", requirements],
    ]
    install_once(name, sys.version + requirements.read_text(), commands)
    return programs


def node_packages(name: str, source: Path) -> Path:
    """The `node_modules` folder."""
    commands: list[list[str | Path]] = [
        ["cp", "-R", source, TOOLS / name],
        [program("npm"), "ci", "--prefix", TOOLS / name, "--ignore-scripts", "--no-audit", "--no-fund"],
    ]
    return install_once(name, (source / "package-lock.json").read_text(), commands) / "node_modules"


def conda_program(name: str, version: str) -> Path:
    """conda-forge's build, or without micromamba the machine's own."""
    if not shutil.which("micromamba"):
        return program(name)
    create = ["micromamba", "create", "--yes", "--quiet", "--override-channels", "--channel", "conda-forge"]
    return install_once(name, version, [[*create, "--prefix", TOOLS / name, f"{name}={version}"]]) / "bin" / name


def program(name: str) -> Path:
    found = shutil.which(name, path=f"{os.environ['PATH']}:/usr/sbin")
    if not found:
        sys.exit(f"error: `{name}` is not on the PATH\nhint: on Debian, `apt-get install {name}`")
    return Path(found)


def outrigger() -> Path:
    return Path(os.environ["OUTRIGGER_BIN"]).resolve()


def build_outrigger(*, release: bool) -> None:
    """Sets `OUTRIGGER_BIN`, unless the user has."""
    if not os.environ.get("OUTRIGGER_BIN"):
        subprocess.run(["cargo", "build", "--locked", *["--release"] * release], cwd=BENCHES.parent, check=True)
        target = BENCHES.parent / os.environ.get("CARGO_TARGET_DIR", "target")
        os.environ["OUTRIGGER_BIN"] = str(target / ("release" if release else "debug") / "outrigger")
    if not outrigger().is_file():
        sys.exit(f"error: OUTRIGGER_BIN is not a program: {outrigger()}")
