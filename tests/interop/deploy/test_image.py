import json
import os
import re
import shutil

from shipped import check_offline, container, instructions, run, succeeds, with_binary

from processes import ROOT


def copied_paths():
    return [path for line in instructions("COPY") if not line.startswith("--from") for path in line.split()[:-1]]


def compiled_sources(file):
    """`file` and the modules below it, except those for tests."""
    yield file
    folder = file.parent if file.stem in {"lib", "mod"} else file.with_suffix("")
    for name in re.findall(r"(?<!#\[cfg\(test\)\]\n)^(?:pub\S* )?mod (\w+);", file.read_text(), re.MULTILINE):
        alone = folder / f"{name}.rs"
        yield from compiled_sources(alone if alone.exists() else folder / name / "mod.rs")


def rust_environment():
    return {name: value for name, value in os.environ.items() if name in {"HOME", "CARGO_HOME", "RUSTUP_HOME"}}


def test_hadolint_finds_nothing():
    succeeds("hadolint", "--failure-threshold", "style", ROOT / "Dockerfile")


def test_the_context_holds_what_is_copied_and_nothing_else():
    patterns = [line for line in (ROOT / ".dockerignore").read_text().splitlines() if not line.startswith("#")]
    assert patterns[0] == "*"
    assert set(patterns[1:]) == {f"!{path}" for path in copied_paths()}


def test_the_build_is_given_every_file_that_it_needs(tmp_path):
    for path in copied_paths():
        (tmp_path / path).parent.mkdir(exist_ok=True)
        (shutil.copytree if (ROOT / path).is_dir() else shutil.copy)(ROOT / path, tmp_path / path)
    embedding = re.compile(r'include_(?:str|bytes)!\(\s*(?:concat!\()?"([^"]+)"')
    sources = compiled_sources(tmp_path / "src/lib.rs")
    embedded = [path.parent / name for path in sources for name in embedding.findall(path.read_text())]
    assert embedded
    assert [path for path in embedded if not path.exists()] == []
    assert (ROOT / "build.rs").exists() == (tmp_path / "build.rs").exists()
    # Cargo refuses a manifest that names a target whose file is missing.
    succeeds("cargo", "metadata", "--no-deps", "--offline", "--format-version=1", cwd=tmp_path, env=rust_environment())


def test_the_entry_point_serves_and_the_health_check_follows_it(tmp_path, upstream):
    [health_check] = instructions("HEALTHCHECK")
    health_check = with_binary(json.loads(health_check.partition(" CMD ")[2]))
    with container(tmp_path, {"OUTRIGGER_UPSTREAM": upstream.url}) as gateway:
        assert b"Hi" in gateway.chat("callers-key").read()
        succeeds(*health_check, env=gateway.env)
    assert gateway.process.returncode == 0
    assert run(*health_check, env=gateway.env).returncode == 1
    assert (tmp_path / instructions("VOLUME")[0].lstrip("/") / "outrigger.db").exists()


def test_an_upstream_key_needs_a_client_key(tmp_path):
    env = {"OUTRIGGER_UPSTREAM_KEY": "sk-proj-providers-key"}
    refusal = check_offline(tmp_path, env)
    assert refusal.returncode == 2
    assert "OUTRIGGER_CLIENT_KEY" in refusal.stderr
    assert check_offline(tmp_path, env | {"OUTRIGGER_CLIENT_KEY": "apps-key"}).returncode == 0
