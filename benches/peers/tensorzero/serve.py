"""Runs the gateway that is inside TensorZero's wheel, and writes its address to the file `url`."""

import importlib
import signal
from pathlib import Path

# Only the peer's own environment has the package.
gateway = importlib.import_module("tensorzero")._start_http_gateway(
    config_file="tensorzero.toml", clickhouse_url=None, postgres_url=None, valkey_url=None, async_setup=False
)
Path("url.new").write_text(gateway.base_url)
Path("url.new").rename("url")
signal.pause()
