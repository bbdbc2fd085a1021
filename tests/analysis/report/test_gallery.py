"""Which images count as disagreements."""

import numpy as np
import torch

import howdeep
from howdeep_analysis.report.thumbnails import disagreements
from tests.analysis.studies import QUICK


def chosen(human, model, is_share):
    found = disagreements(np.array(human, float), np.array(model, float), is_share)
    return found["people"].tolist(), found["model"].tolist()


def test_one_side_is_right_and_the_other_wrong_and_the_worst_error_is_first():
    human = [1, 1, 0.93, 0.6, 0.5, 0.5, 0.2, 0.1, 0.4, np.nan, 1]
    model = [0.1, -0.2, -11.8, 9, -5, 5, -3, 2, 1, -20, 0]
    assert chosen(human, model, is_share=True) == ([2, 1], [7, 8])
    assert chosen([0.6, 0.8, 1], [3, 2, 1], is_share=True) == ([], [])


def test_other_measures_are_split_at_their_median():
    speed, model = [-300, -350, -400, -700, -800, -900, np.nan], [-2, 5, -1, 0.1, -4, 6, 9]
    assert chosen(speed, model, is_share=False) == ([0, 2], [5])


def test_each_models_peak_and_last_layer_have_theirs(study):
    def colours(image):
        return torch.tensor(np.asarray(image, np.float32).mean(axis=(0, 1)))

    # Targets are red and distractors blue, so a last layer that keeps only green is no peak.
    network = torch.nn.Sequential(torch.nn.Identity(), torch.nn.ZeroPad1d(-1)).eval()
    models = [howdeep.wrap(network, ["0", "1"], colours), "pixels"]
    analysis = howdeep.analyze(study.images, study.trials, **QUICK | {"model": models})
    layers = analysis.layers
    wanted = layers[layers["peak"] | ~layers["model"].duplicated(keep="last")]
    galleries = analysis.results["galleries"]
    assert [[it["model"], it["layer"]] for it in galleries] == wanted[
        ["model", "layer"]
    ].to_numpy().tolist()
    assert len(galleries) == 3
    both = analysis.scores.merge(analysis.images).set_index(["model", "layer"]).sort_index()
    for gallery in galleries:
        own = both.loc[gallery["model"], gallery["layer"]]
        real = {
            "people": own.query("human_score > 0.5 and score < 0"),
            "model": own.query("human_score < 0.5 and score > 0"),
        }
        assert gallery["found"] == {side: len(rows) for side, rows in real.items()}
        assert len(gallery["images"]) == sum(min(len(rows), 6) for rows in real.values())
        assert all(it["image"] in real[it["easier_for"]]["image"].array for it in gallery["images"])


def test_a_fast_guess_at_an_image_that_people_get_wrong_is_no_disagreement(study, finished):
    trials = study.table.copy()
    guessed, easy = finished.scores.nsmallest(2, "score")["image"]
    assert finished.scores["score"].nsmallest(2).max() < 0
    trials.loc[trials["image"].isin([guessed, easy]), ["correct", "rt_ms"]] = 1, 200
    trials.loc[(trials["image"] == guessed) & (trials["participant"] != "000"), "correct"] = 0
    [gallery] = howdeep.analyze(study.images, trials, measure="rt", **QUICK).results["galleries"]
    shown = [it["image"] for it in gallery["images"] if it["easier_for"] == "people"]
    assert easy in shown and guessed not in shown
