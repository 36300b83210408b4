"""Runs the built image with its own user, environment, entry point and health check."""

import json
import os
import signal
import stat
import subprocess
import urllib.request
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from pathlib import Path

import pytest

from processes import NO_PROXY, eventually, fetch, free_port, running, wait_until_up

IMAGE = "localhost/outrigger"
USER = 10001
# Buildah would hand proxy settings on to the container.
ENVIRONMENT = {name: os.environ[name] for name in ("PATH", "BUILDAH_ISOLATION", "CONTAINERS_STORAGE_CONF")}


def buildah(*arguments):
    return subprocess.check_output(["buildah", *arguments], env=ENVIRONMENT, text=True).strip()


def descendants(pid):
    for children in Path(f"/proc/{pid}/task").glob("*/children"):
        for child in map(int, children.read_text().split()):
            yield child
            yield from descendants(child)


@dataclass
class Container:
    name: str
    config: dict
    volume: Path
    env: dict

    def command(self, *arguments):
        options = [f"--env={name}={value}" for name, value in self.env.items()]
        return ["buildah", "run", f"--volume={self.volume}:/data", *options, self.name, "--", *arguments]

    def run(self, *arguments):
        return subprocess.run(self.command(*arguments), env=ENVIRONMENT, capture_output=True, text=True)

    def health(self):
        kind, *command = self.config["Healthcheck"]["Test"]
        assert kind == "CMD"
        return self.run(*command).returncode

    @contextmanager
    def serving(self):
        url = f"http://{self.env['OUTRIGGER_LISTEN']}"
        with running(self.command(*self.config["Entrypoint"]), ENVIRONMENT) as process:
            wait_until_up(process, lambda: fetch(f"{url}/readyz"))
            [pid] = (pid for pid in descendants(process.pid) if Path(f"/proc/{pid}/comm").read_text() == "outrigger\n")
            gateway = Gateway(url, pid, process)
            try:
                yield gateway
            finally:
                if process.poll() is None:
                    gateway.signal(signal.SIGTERM)
                    process.wait(30)


@dataclass
class Gateway:
    url: str
    pid: int
    # Buildah, which exits as the gateway does.
    process: subprocess.Popen

    def signal(self, number):
        """To the gateway itself, as an engine would send it."""
        os.kill(self.pid, number)

    def chat(self, stream=False, **headers):
        body = {"model": "gpt-4.1", "stream": stream, "messages": [{"role": "user", "content": "Hello"}]}
        headers |= {"authorization": "Bearer callers-key", "content-type": "application/json"}
        request = urllib.request.Request(f"{self.url}/v1/chat/completions", json.dumps(body).encode(), headers)
        return NO_PROXY.open(request, timeout=30)


@pytest.fixture
def create(tmp_path, upstream):
    """Creates containers that share one volume."""
    config = json.loads(buildah("inspect", "--type=image", IMAGE))["Docker"]["config"]
    assert list(config["Volumes"]) == ["/data"]
    volume = tmp_path / "volume"
    with ExitStack() as stack:

        def create():
            name = buildah("from", "--quiet", "--pull-never", IMAGE)
            stack.callback(buildah, "rm", name)
            # Else buildah mounts a volume of its own there, and ignores ours.
            buildah("config", "--volume=/data-", name)
            if not volume.exists():
                # An engine gives a new volume the owner and mode of the image's folder.
                subprocess.run(["cp", "--archive", f"{buildah('mount', name)}/data", volume], check=True)
            # The container shares this machine's network, so it is kept to loopback.
            env = {"OUTRIGGER_LISTEN": f"127.0.0.1:{free_port()}", "OUTRIGGER_UPSTREAM": upstream.url}
            return Container(name, config, volume, env)

        yield create


def test_it_proxies_a_call_as_its_own_user(create, upstream):
    container = create()
    with container.serving() as gateway:
        assert b"Hi" in gateway.chat().read()
        assert "<title>Outrigger</title>" in fetch(f"{gateway.url}/console")
        process = Path(f"/proc/{gateway.pid}").stat()
    assert upstream.credentials == ["Bearer callers-key"]
    assert (process.st_uid, process.st_gid) == (USER, USER)
    assert (container.volume / "outrigger.db").stat().st_uid == USER
    assert stat.S_IMODE(container.volume.stat().st_mode) == 0o700


def test_the_health_check_follows_the_gateway(create):
    container = create()
    with container.serving():
        assert container.health() == 0
    assert container.health() == 1


def test_sigterm_lets_a_stream_finish(create, upstream):
    container = create()
    with container.serving() as gateway, gateway.chat(stream=True) as stream:
        assert b"Hi" in stream.readline()
        gateway.signal(signal.SIGTERM)
        eventually(lambda: container.health() == 1)
        upstream.may_finish.set()
        assert b"[DONE]" in stream.read()
        assert gateway.process.wait(30) == 0


def test_replies_and_the_ledger_outlive_the_container(create, upstream):
    replies = []
    for _ in range(2):
        with create().serving() as gateway:
            replies.append(gateway.chat(**{"idempotency-key": "order-1"}).read())
    assert replies[0] == replies[1]
    assert len(upstream.credentials) == 1
    assert "gpt-4.1" in create().run("outrigger", "usage", "--by=model").stdout


def test_a_volume_that_it_cannot_write_is_refused_with_advice(create):
    container = create()
    os.chown(container.volume, 0, 0)
    result = container.run("timeout", "20", *container.config["Entrypoint"])
    assert result.returncode == 1
    assert "`/data/outrigger.db`: Permission denied" in result.stderr


def test_it_has_roots_for_tls_and_what_watches_mcp_servers(create):
    result = create().run("/bin/sh", "-c", "sleep 0 && grep -c 'BEGIN CERTIFICATE' /etc/ssl/certs/ca-certificates.crt")
    assert int(result.stdout) > 100
