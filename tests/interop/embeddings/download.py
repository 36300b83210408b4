"""Downloads a small multilingual embedding model (Apache-2.0, by Sentence Transformers) into FOLDER."""

import sys

from huggingface_hub import hf_hub_download

MODEL = "sentence-transformers/paraphrase-multilingual-MiniLM-L12-v2"

if __name__ == "__main__":
    for name in ["config.json", "tokenizer.json", "model.safetensors"]:
        hf_hub_download(MODEL, name, local_dir=sys.argv[1])
