import json
import os
from contextlib import ExitStack
from functools import partial
from subprocess import PIPE

import pytest
import trustme

import sdks
from processes import NODE, Provider, running, serving_config


def pytest_configure():
    if "OUTRIGGER_BIN" not in os.environ:
        raise pytest.UsageError("run these tests through `tests/interop/run`, which installs what they need")
    # The clients in this process talk to loopback alone, and with the keys that the tests give them.
    for name in list(os.environ):
        if name.upper().endswith("_PROXY") or name.startswith(("OPENAI_", "ANTHROPIC_")):
            del os.environ[name]


@pytest.fixture(scope="session")
def provider(tmp_path_factory):
    directory, authority = tmp_path_factory.mktemp("tls"), trustme.CA()
    authority.cert_pem.write_to_path(directory / "authority.pem")
    authority.issue_cert("localhost").private_key_and_cert_chain_pem.write_to_path(directory / "server.pem")
    with running(["node", NODE / "provider.mjs", directory / "server.pem"], stdout=PIPE) as process:
        yield Provider(json.loads(process.stdout.readline()), directory / "authority.pem")


@pytest.fixture
def start_gateway(provider, tmp_path_factory):
    """Starts gateways that last for one test. `upstream` adds to the upstream's table; other keywords are tables."""
    with ExitStack() as stack:

        def start(upstream=None, env=None, **tables):
            config = {"upstreams": {"scripted": {"url": f"{provider.url}/v1", **(upstream or {})}}, **tables}
            return stack.enter_context(serving_config(config, tmp_path_factory.mktemp("gateway"), env))

        yield start


@pytest.fixture
def gateway(start_gateway):
    return start_gateway()


@pytest.fixture(scope="session", params=["python", "node"])
def ask(request):
    """Makes a `Call` through each language's SDK."""
    if request.param == "python":
        yield sdks.in_python
    else:
        with running(["node", NODE / "sdks.mjs"], stdin=PIPE, stdout=PIPE) as process:
            yield partial(sdks.in_node, process)
