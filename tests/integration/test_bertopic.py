"""BERTopic with its default UMAP and HDBSCAN, on precomputed embeddings."""

import numpy as np
import pytest
from bertopic import BERTopic
from numpy.testing import assert_array_equal

from gpuclust import accel
from tests.support.datasets import make_clusters

THEMES = ["cell gene protein", "star orbit galaxy", "loan bank credit", "goal match team"]
THEMES += ["flour oven dough", "chord melody tempo"]
VECTORS, LABELS = make_clusters(660, 32, len(THEMES))
VECTORS = VECTORS.astype(np.float32)
TEXTS = [f"{THEMES[label]} report{index % 5}" for index, label in enumerate(LABELS)]
N_TRAIN = 600


@pytest.mark.parametrize("y", [None, LABELS[:N_TRAIN]], ids=["unsupervised", "supervised"])
def test_topics_of_fitted_and_new_documents(y):
    model = BERTopic(calculate_probabilities=True, min_topic_size=30)
    topics, probabilities = model.fit_transform(TEXTS[:N_TRAIN], VECTORS[:N_TRAIN], y=y)
    new_topics, new_probabilities = model.transform(TEXTS[N_TRAIN:], VECTORS[N_TRAIN:])
    topic_by_label = np.array(topics[: len(THEMES)])
    assert_array_equal([*topics, *new_topics], topic_by_label[LABELS])
    assert_array_equal(probabilities.argmax(axis=1), topics)
    assert_array_equal(new_probabilities.argmax(axis=1), new_topics)
    for theme, topic in zip(THEMES, topic_by_label, strict=True):
        assert {word for word, _ in model.get_topic(topic)[:3]} == set(theme.split())
    assert len(model.visualize_topics().data[0].x) == len(THEMES)
    assert {row.name.rpartition(".")[2] for row in accel.calls()} >= {
        *("fit", "fit_transform", "transform"),
        *("approximate_predict", "membership_vector", "all_points_membership_vectors"),
    }
