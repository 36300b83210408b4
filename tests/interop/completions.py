"""An upstream that needs no Node, for the tests of what ships."""

import json
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest


class Completions(BaseHTTPRequestHandler):
    """Answers "Hi". A stream then waits for the server's `may_finish`."""

    def do_POST(self):
        is_streamed = json.loads(self.rfile.read(int(self.headers["content-length"]))).get("stream")
        self.server.credentials.append(self.headers["authorization"])
        self.send_response(200)
        self.send_header("content-type", "text/event-stream" if is_streamed else "application/json")
        self.end_headers()
        if is_streamed:
            self.wfile.write(b"data: %s\n\n" % reply(delta={"content": "Hi"}))
            self.server.may_finish.wait(30)
            self.wfile.write(b"data: %s\n\ndata: [DONE]\n\n" % reply(delta={}, finish_reason="stop"))
        else:
            self.wfile.write(reply(message={"role": "assistant", "content": "Hi"}, finish_reason="stop"))


def reply(**choice):
    return json.dumps({"id": "1", "model": "gpt-4.1", "choices": [{"index": 0, **choice}]}).encode()


@pytest.fixture
def upstream():
    with ThreadingHTTPServer(("127.0.0.1", 0), Completions) as server:
        server.url = f"http://127.0.0.1:{server.server_port}/v1"
        server.credentials, server.may_finish = [], threading.Event()
        threading.Thread(target=server.serve_forever).start()
        yield server
        server.shutdown()
