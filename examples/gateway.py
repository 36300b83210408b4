"""Where the examples find the gateway, and what they ask it for."""

import os

URL = os.environ.get("OUTRIGGER_URL", "http://127.0.0.1:8484")
MODEL = os.environ.get("MODEL", "gpt-4.1-mini")
# The demo accepts any key.
KEY = os.environ.get("OPENAI_API_KEY", "demo")
# An MCP endpoint of the gateway. Without one, an example starts its own server.
MCP_URL = os.environ.get("MCP_URL")
