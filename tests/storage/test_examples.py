import numpy as np

from tests.support.networks import classifier_file, samples
from tests.test_docs import example


def test_int4_weights_learn_their_scales():
    accuracy, growth, gap = example("examples/learned_scales.py")["main"]()
    assert accuracy > 0.95
    assert growth > 1.5
    assert gap < 1e-4


def test_litert_gives_the_bytes_of_a_model_that_was_tuned_and_saved(tmp_path):
    """Each class has one bright channel."""
    labels, images = np.arange(20) % 5, samples(20) // 4
    images[np.arange(20), ..., labels] += 90
    paths = [tmp_path / name for name in ("model.tflite", "samples.npy", "labels.npy", "tuned.tflite")]
    paths[0].write_bytes(bytes(classifier_file()))
    np.save(paths[1], images)
    np.save(paths[2], labels)
    scores, equal = example("examples/tune_and_save.py")["main"](*paths)
    assert scores["before"] < 0.5 < 0.9 < scores["after"]
    assert equal
