"""Labeled short texts and their embeddings.

The texts are Debian's package descriptions, labeled by their maintainers' `Section`, and the
definitions and examples of WordNet 3.0 (Princeton University; Debian's `wordnet-base`), labeled by
lexicographer file.
"""

import re
import subprocess
from pathlib import Path

import numpy as np
import scipy.sparse

MODEL = "sentence-transformers/all-MiniLM-L6-v2"
ONNX_MODEL = "Xenova/all-MiniLM-L6-v2"
WORDNET = Path("/usr/share/wordnet")
# The smoothing constant of inverse-frequency token weights (Arora, Liang and Ma, 2017).
SMOOTHING = 1e-3
BATCH_SIZE = 128


def read_debian_texts():
    listing = subprocess.check_output(["apt-cache", "dumpavail"], text=True)
    fields = (dict(re.findall(r"(?m)^(\S+): (.*)$", record)) for record in listing.split("\n\n"))
    return {record["Description"]: record["Section"] for record in fields if "Section" in record}


def read_wordnet_texts():
    texts = {}
    for path in sorted(WORDNET.glob("data.*")):
        for label, gloss in re.findall(r"(?m)^\d{8} (\d\d) .*? \| (.*)$", path.read_text()):
            definition, *examples = gloss.split('; "')
            texts |= {text.strip('" '): f"wordnet {label}" for text in (definition, *examples)}
    return texts


def load_texts(name):
    """Return the texts of "debian384" or "texts384", shuffled, and their integer labels."""
    label_by_text = read_debian_texts() | (read_wordnet_texts() if name == "texts384" else {})
    texts = np.random.default_rng(0).permutation(np.array(sorted(label_by_text), object)).tolist()
    return texts, np.unique([label_by_text[text] for text in texts], return_inverse=True)[1]


def tokenize_texts(texts, *, add_special_tokens):
    from huggingface_hub import hf_hub_download
    from tokenizers import Tokenizer

    tokenizer = Tokenizer.from_file(hf_hub_download(MODEL, "tokenizer.json"))
    tokenizer.padding = None
    encodings = tokenizer.compile().encode_batch(texts, add_special_tokens=add_special_tokens)
    return [encoding.ids for encoding in encodings]


def normalize_rows(X):
    return X / np.maximum(np.linalg.norm(X, axis=1, keepdims=True), 1e-30)


def average_token_vectors(texts, token_vectors):
    """Return each text's mean token vector, with rare tokens weighted up."""
    tokens = tokenize_texts(texts, add_special_tokens=False)
    indices, indptr = np.concatenate(tokens).astype(int), np.cumsum([0, *map(len, tokens)])
    weights = SMOOTHING / (SMOOTHING + np.bincount(indices)[indices] / len(indices))
    shape = len(texts), len(token_vectors)
    counts = scipy.sparse.csr_array((weights.astype(np.float32), indices, indptr), shape)
    return normalize_rows(counts @ token_vectors)


def embed_sentences(texts):
    """Run MiniLM with mean pooling, in batches of equal length so that none needs padding."""
    from huggingface_hub import hf_hub_download
    from onnxruntime import InferenceSession

    model = InferenceSession(hf_hub_download(ONNX_MODEL, "onnx/model.onnx"))
    tokens = tokenize_texts(texts, add_special_tokens=True)
    lengths, X = np.array([len(ids) for ids in tokens]), np.empty((len(texts), 384), np.float32)
    for length in np.unique(lengths):
        rows = np.flatnonzero(lengths == length)
        for batch in np.array_split(rows, -(-len(rows) // BATCH_SIZE)):
            ids = np.array([tokens[row] for row in batch])
            inputs = {"input_ids": ids, "attention_mask": 0 * ids + 1, "token_type_ids": 0 * ids}
            X[batch] = model.run(None, inputs)[0].mean(axis=1)
    return normalize_rows(X)
