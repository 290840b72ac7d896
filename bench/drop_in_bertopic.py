"""An ordinary BERTopic program, to run with and without `python -m gpuclust run --report`.

The documents are the opening paragraphs of SciPy's and scikit-learn's docstrings, embedded by
sentence-transformers/all-MiniLM-L6-v2. Topics are scored against the subpackage of each.
"""

import ast
import time
from pathlib import Path

import numpy as np
import scipy
import sklearn
from bertopic import BERTopic
from sentence_transformers import SentenceTransformer
from sklearn.metrics import adjusted_mutual_info_score

from bench.data import CACHE_DIRECTORY

N_TRAIN, N_TEST = 2000, 200


def collect_docstrings():
    """Return distinct opening paragraphs, each with its subpackage."""
    paragraphs = {}
    for library in scipy, sklearn:
        root = Path(library.__file__).parent
        for path in sorted(root.glob("[a-z]*/**/*.py")):
            if "tests" in path.parts:
                continue
            for node in ast.walk(ast.parse(path.read_bytes())):
                if isinstance(node, ast.FunctionDef | ast.ClassDef):
                    text = (ast.get_docstring(node) or "").split("\nParameters\n")[0]
                    if len(words := text.split()) >= 12:
                        paragraphs[" ".join(words[:40])] = (
                            f"{root.name}.{path.relative_to(root).parts[0]}"
                        )
    return np.random.default_rng(0).permutation(list(paragraphs.items()))[: N_TRAIN + N_TEST].T


def load_corpus(encoder):
    if not (path := CACHE_DIRECTORY / "docstrings.npz").exists():
        texts, labels = collect_docstrings()
        CACHE_DIRECTORY.mkdir(parents=True, exist_ok=True)
        np.savez(path, texts=texts, labels=labels, vectors=encoder.encode(texts[:N_TRAIN].tolist()))
    stored = np.load(path)
    return stored["texts"].tolist(), stored["labels"], stored["vectors"]


if __name__ == "__main__":
    encoder = SentenceTransformer("sentence-transformers/all-MiniLM-L6-v2")
    texts, labels, vectors = load_corpus(encoder)
    new_vectors = encoder.encode(texts[N_TRAIN:])
    start, cpu_start = time.perf_counter(), time.process_time()
    model = BERTopic(embedding_model=encoder, calculate_probabilities=True)
    topics, _ = model.fit_transform(texts[:N_TRAIN], vectors)
    new_topics, _ = model.transform(texts[N_TRAIN:], new_vectors)
    print(f"{time.perf_counter() - start:.2f} s, {time.process_time() - cpu_start:.2f} CPU seconds")
    for name, predicted, truth in (
        ("fit", topics, labels[:N_TRAIN]),
        ("new", new_topics, labels[N_TRAIN:]),
    ):
        mask = np.array(predicted) >= 0
        score = adjusted_mutual_info_score(truth[mask], np.array(predicted)[mask])
        print(
            f"{name}: {len(set(predicted) - {-1})} topics cover {mask.mean():.0%}, AMI {score:.3f}"
        )
    print(*model.get_topic_info().Name[1:6])
    model.visualize_topics()
