import numpy as np
import pandas as pd
import pytest
from scipy.stats import norm, pearsonr
from sklearn.metrics import confusion_matrix

from howdeep_analysis.agreement.resampling import Tallies, draw
from howdeep_analysis.confusions.summary import LayerMargins, NamedImages, measure_confusions
from howdeep_analysis.readout.many_classes import margins_of
from howdeep_analysis.readout.replicates import contrasts_of
from howdeep_analysis.simulation.observers import simulate_trials
from howdeep_proto.options.observers import Observers

CLASSES, ANSWERS = tuple("abcde"), np.arange(100) % 5
IMAGES = NamedImages([f"{n:03}" for n in range(100)], CLASSES, ANSWERS, np.arange(100))


def evidence(seed):
    """Each class resembles some others more, and each image has its own quirks."""
    rng = np.random.default_rng(seed)
    return (1.5 * np.eye(5) + rng.normal(0, 0.5, (5, 5)))[ANSWERS] + rng.normal(0, 0.7, (100, 5))


def layer(values):
    margins = margins_of(values, ANSWERS)
    return LayerMargins(margins, contrasts_of(margins[None], np.array([[margins, margins]])))


def observe(participants):
    shown, rng = [np.arange(100)] * participants, np.random.default_rng(0)
    trials = simulate_trials(IMAGES.names, ANSWERS, layer(SAME).margins, shown, Observers(), rng)
    return trials.assign(timeout=trials["correct"].isna())


SAME, OTHER = evidence(1), evidence(2)
LAYERS = {("net", "same"): layer(SAME), ("net", "other"): layer(OTHER)}
TRIALS = observe(30)
ANSWERED = TRIALS[~TRIALS["timeout"]].astype({"image": int})


@pytest.fixture(scope="module")
def found():
    return measure_confusions(TRIALS, IMAGES, LAYERS | {("net", "dead"): layer(0 * SAME)}, 0)


def dense(matrix):
    return [[matrix[shown].get(answered, 0) for answered in CLASSES] for shown in CLASSES]


def test_matrices_and_their_correlation_equal_scikit_learns(found):
    shown, chosen = ANSWERS[ANSWERED["image"]], SAME.argmax(axis=1)
    assert dense(found.people) == confusion_matrix(shown, ANSWERED["choice"]).tolist()
    assert dense(found.layers[0].matrix) == confusion_matrix(ANSWERS, chosen).tolist()
    errors = [
        confusion_matrix(shown, said, normalize="true")[~np.eye(5, dtype=bool)]
        for said in (ANSWERED["choice"], chosen[ANSWERED["image"]])
    ]
    assert found.layers[0].estimates["confusion_r"].value == pytest.approx(pearsonr(*errors)[0])


def normalised_d_primes(cells):
    false_alarms = 1 - cells.groupby(["shown", "rival"])["hits"].mean()
    reverse = false_alarms[list(zip(cells["rival"], cells["shown"], strict=True))]
    d_primes = pd.Series(norm.ppf(cells["hits"]) - norm.ppf(reverse), cells.index).clip(-5, 5)
    return d_primes - d_primes.groupby([cells["shown"], cells["rival"]]).transform("mean")


def test_i2n_follows_its_definition(found):
    pairs = [(i, ANSWERS[i], k) for i in range(100) for k in range(5) if k != ANSWERS[i]]
    cells = pd.DataFrame(pairs, columns=["image", "shown", "rival"])
    image, shown, rival = np.transpose(pairs)
    counts = pd.crosstab(ANSWERED["image"], ANSWERED["choice"]).to_numpy()
    right, wrong = pd.Series(counts[image, shown]), counts[image, rival]
    people = normalised_d_primes(cells.assign(hits=right / (right + wrong)))
    lead = pd.Series(SAME[image, shown] - SAME[image, rival])
    spread = (lead - lead.groupby([shown, rival]).transform("mean")).std(ddof=0)
    model = normalised_d_primes(cells.assign(hits=norm.cdf(lead / spread)))
    assert found.layers[0].estimates["i2n"].value == pytest.approx(people.corr(model))


@pytest.mark.parametrize("name", ["confusion_r", "i2n"])
def test_the_layer_that_observers_use_agrees_and_another_does_not(found, name):
    same, other, dead = (it.estimates[name] for it in found.layers)
    assert same.low > other.high and other.low < 0.1
    assert found.ceilings[name].high > same.value > 0.6
    assert dead.value is None and not found.layers[2].matrix


def test_few_trials_give_no_i2n_and_one_participant_no_ceiling():
    alone = measure_confusions(observe(1), IMAGES, LAYERS, 0)
    assert "needs 20 answers" in alone.layers[0].estimates["i2n"].reason
    assert alone.layers[0].estimates["confusion_r"].value > 0
    assert "no two participants" in alone.ceilings["confusion_r"].reason


def test_classes_of_one_image_are_still_resampled():
    each = np.arange(30)
    people = Tallies.of(each, 0 * each, np.ones(30), (30, 1))
    weights = draw(people, each, each, 200, np.random.default_rng(0)).images
    assert (weights.std(axis=1) > 0.7).all()
