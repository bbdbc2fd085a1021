"""The bootstrap at the paper's size against SciPy loops over the same draws.

python -m benchmarks.bootstrap
"""

import numpy as np
from scipy import stats

from benchmarks.harness.timing import race, report
from howdeep_analysis.agreement.resampling import Tallies, draw, in_batches, resample_rho, stagger
from howdeep_analysis.readout.replicates import Contrasts
from howdeep_analysis.simulation.observers import deal_images

IMAGES, PARTICIPANTS, SETS, LAYERS, DRAWS = 1800, 204, 6, 15, 1000


def scipy_loop(model, people, draws, rho):
    """(layers, draws) over images, over participants and over trials."""
    human, every = people.means(), np.arange(model.shape[1])
    picks = (np.repeat(every, counts.astype(int)) for counts in draws.images.T)
    batches = [people.weighted_means(weights) for weights in in_batches(draws.participants)]
    return (
        np.transpose([rho(picked, human[picked]) for picked in picks]),
        np.transpose([rho(None, means) for batch in batches for means in batch.T]),
        np.transpose([rho(None, means) for batch in batches for means in stagger(batch)]),
    )


def by_spearmanr(model):
    """One call gives all layers of a draw."""
    return lambda picked, human: stats.spearmanr(
        (model if picked is None else model[:, picked]).T, human
    ).statistic[-1, :-1]


def by_rankdata(model):
    """Tuned: the layers are ranked again only in draws of images."""

    def standard(values):
        centred = stats.rankdata(values, axis=-1) - (values.shape[-1] + 1) / 2
        return centred / np.linalg.norm(centred, axis=-1, keepdims=True)

    ranked = standard(model)
    return lambda picked, human: (
        (ranked if picked is None else standard(model[:, picked])) @ standard(human)
    )


def main():
    rng = np.random.default_rng(0)
    is_target, ease = np.arange(IMAGES) % 2 == 0, rng.normal(size=IMAGES)
    model = ease + 2 * rng.normal(size=(LAYERS, IMAGES))
    shown = deal_images(is_target, PARTICIPANTS, SETS, rng)
    image, person = np.concatenate(shown), np.arange(PARTICIPANTS).repeat(IMAGES // SETS)
    correct = ease[image] + 2 * rng.normal(size=len(image)) > -1.7
    kept = rng.random(len(image)) > 0.137
    people = Tallies.of(image[kept], person[kept], correct[kept], (IMAGES, PARTICIPANTS))
    draws = draw(people, is_target, np.arange(IMAGES), DRAWS, rng)

    results = {}
    rivals = {
        "howdeep": lambda: resample_rho(model, Contrasts.none(*model.shape), people, draws),
        "spearmanr": lambda: scipy_loop(model, people, draws, by_spearmanr(model)),
        "rankdata, tuned": lambda: scipy_loop(model, people, draws, by_rankdata(model)),
    }
    seconds = race(
        {n: lambda n=n, run=run: results.update({n: run()}) for n, run in rivals.items()}
    )
    ours = results.pop("howdeep")
    for images, participants, trials in results.values():
        np.testing.assert_allclose(ours.over_images, images, atol=1e-5)
        np.testing.assert_allclose(ours.over_participants, participants, atol=1e-9)
        np.testing.assert_allclose(ours.over_trials, trials, atol=1e-9)
    size = f"{IMAGES:,} images, {PARTICIPANTS} participants, {LAYERS} layers, {DRAWS:,} draws"
    report(f"Bootstrap: {size}", seconds)


if __name__ == "__main__":
    main()
