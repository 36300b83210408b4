"""OpenAI's `/v1/embeddings` on loopback, with a BERT model run by numpy. Usage: server.py FOLDER PORT

`GET /seen` lists the texts that it was sent. `PUT /status` forgets them, and sets the status of later answers.
"""

import base64
import json
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import numpy as np
from safetensors.numpy import load_file
from tokenizers import Tokenizer, Truncation

# The length that the model was trained on.
MAX_TOKENS = 128


class Model:
    def __init__(self, folder):
        self.config = json.loads((folder / "config.json").read_text())
        self.weights = load_file(folder / "model.safetensors")
        tokenizer = Tokenizer.from_file(str(folder / "tokenizer.json"))
        tokenizer.padding, tokenizer.truncation = None, Truncation(max_length=MAX_TOKENS)
        self.tokenizer = tokenizer.compile()

    def embed(self, tokens):
        """The mean of the tokens' last states."""
        word, position, segment = (
            self.weights[f"embeddings.{table}_embeddings.weight"] for table in ["word", "position", "token_type"]
        )
        states = self.normalise("embeddings.LayerNorm", word[tokens] + position[: len(tokens)] + segment[0])
        for number in range(self.config["num_hidden_layers"]):
            layer = f"encoder.layer.{number}"
            states = self.add(f"{layer}.attention.output", self.attend(f"{layer}.attention.self", states), states)
            states = self.add(f"{layer}.output", gelu(self.project(f"{layer}.intermediate.dense", states)), states)
        return states.mean(axis=0)

    def attend(self, name, states):
        by_head = (len(states), self.config["num_attention_heads"], -1)
        query, key, value = (
            self.project(f"{name}.{part}", states).reshape(by_head).swapaxes(0, 1) for part in ["query", "key", "value"]
        )
        scores = query @ key.swapaxes(1, 2) / query.shape[-1] ** 0.5
        shares = np.exp(scores - scores.max(axis=-1, keepdims=True))
        return (shares @ value / shares.sum(axis=-1, keepdims=True)).swapaxes(0, 1).reshape(states.shape)

    def add(self, name, change, states):
        return self.normalise(f"{name}.LayerNorm", states + self.project(f"{name}.dense", change))

    def project(self, name, states):
        return states @ self.weights[f"{name}.weight"].T + self.weights[f"{name}.bias"]

    def normalise(self, name, states):
        spread = np.sqrt(states.var(axis=-1, keepdims=True) + self.config["layer_norm_eps"])
        standard = (states - states.mean(axis=-1, keepdims=True)) / spread
        return standard * self.weights[f"{name}.weight"] + self.weights[f"{name}.bias"]


def gelu(x):
    """The usual approximation, since numpy has no `erf`."""
    return 0.5 * x * (1 + np.tanh(0.7978845608 * (x + 0.044715 * x * x * x)))


class Embeddings(BaseHTTPRequestHandler):
    def do_GET(self):
        self.answer(200, self.server.seen)

    def do_PUT(self):
        self.server.status, self.server.seen = self.body(), []
        self.answer(200, {})

    def do_POST(self):
        request, model = self.body(), self.server.model
        texts = [request["input"]] if isinstance(request["input"], str) else request["input"]
        self.server.seen.extend(texts)
        if self.server.status != 200:
            self.answer(self.server.status, {"error": {"message": "The model is not loaded.", "type": "server_error"}})
            return
        with self.server.one_at_a_time:
            encoded = [model.tokenizer.encode(text).ids for text in texts]
            vectors = [model.embed(tokens) for tokens in encoded]
        is_packed, count = request.get("encoding_format") == "base64", sum(map(len, encoded))
        written = [base64.b64encode(vector).decode() if is_packed else vector.tolist() for vector in vectors]
        data = [{"object": "embedding", "index": index, "embedding": vector} for index, vector in enumerate(written)]
        usage = {"prompt_tokens": count, "total_tokens": count}
        self.answer(200, {"object": "list", "model": request["model"], "data": data, "usage": usage})

    def body(self):
        return json.loads(self.rfile.read(int(self.headers["content-length"])))

    def answer(self, status, value):
        self.send_response(status)
        self.send_header("content-type", "application/json")
        self.end_headers()
        self.wfile.write(json.dumps(value).encode())


def main(folder, port):
    model = Model(folder)
    with ThreadingHTTPServer(("127.0.0.1", port), Embeddings) as server:
        server.model, server.one_at_a_time, server.seen, server.status = model, threading.Lock(), [], 200
        server.serve_forever()


if __name__ == "__main__":
    main(Path(sys.argv[1]), int(sys.argv[2]))
