"""Numbers in the terminal's and the page's sentences."""

import pandas as pd

from howdeep_analysis.agreement.results import Estimate
from howdeep_analysis.behavior.results import Anova, Pair
from howdeep_analysis.report.behavior_tables import summary_table, tukey_table
from howdeep_analysis.report.page import results_of
from howdeep_analysis.report.sentences import context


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
