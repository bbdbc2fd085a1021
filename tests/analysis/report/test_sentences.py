"""Numbers in the terminal's and the page's sentences."""

import pandas as pd

import howdeep
from howdeep_analysis.agreement.results import Estimate
from howdeep_analysis.behavior.results import Anova, Pair
from howdeep_analysis.report.behavior_tables import anova_sentence, summary_table, tukey_table
from howdeep_analysis.report.page import results_of
from howdeep_analysis.report.sentences import context, interval_of
from tests.analysis.studies import QUICK


def test_a_range_over_layers_does_not_look_like_an_interval(finished):
    table = pd.DataFrame(
        {"control": "shuffled", "model": "net", "layer": list("abc"), "seed": 0, "accuracy": 0.5}
    ).assign(rho=[-0.04, -0.001, -0.02])
    people = Estimate(value=0.9, low=0.8, high=0.95)
    first, *_, last = context(table, results_of(finished).agreement, people)
    assert first == "People's accuracy: 0.900 (95% interval 0.800 to 0.950)."
    assert last == "Shuffled labels, over 3 layers: accuracy 0.50; lowest rho -0.04, highest 0.00."


def test_peoples_tables_give_the_direction_and_no_signed_zero(finished):
    pair = Pair(first="a", second="b", difference=-1e-5, interval=(-2e-5, -1e-6), p=0.5)
    anova = Anova(f=1, df_between=1, df_within=9, p=0.5, pairs=[pair])
    assert tukey_table(anova)[1] == ["a minus b", "0.000 [0.000, 0.000]", "0.5"]
    behavior = results_of(finished).behavior.model_copy(
        update={"criterion": -1e-5, "intervals": {}}
    )
    assert ["criterion", "0.00"] in summary_table(behavior)


def test_an_interval_that_leaves_out_zero_is_not_rounded_onto_it():
    assert interval_of(Estimate.of([0.024, 0.00031, 0.048]), 3) == "95% interval 0.0003 to 0.048"
    assert interval_of(Estimate.of([-0.1, -0.2, -0.004])) == "95% interval -0.20 to -0.004"
    assert interval_of(Estimate.of([0.1, -0.004, 0.2])) == "95% interval 0.00 to 0.20"


def test_no_p_is_zero():
    anova = Anova(f=9000, df_between=1, df_within=900, p=0, pairs=[])
    assert anova_sentence(anova).endswith("= 9000.00, p < 0.0001")


def test_a_group_counts_the_images_that_its_rho_rests_on(study):
    trials = study.table.assign(condition=study.table["participant"].lt("002").astype(int))
    results = howdeep.analyze(study.images, trials, measure="rt", **QUICK).results
    with_an_rt = trials.query("correct == 1").groupby("condition")["image"].nunique().tolist()
    assert min(with_an_rt) < trials["image"].nunique()
    assert [it["images"] for it in results["agreement"]["conditions"]] == with_an_rt
