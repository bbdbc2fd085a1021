"""The summary of people's behavior as rows of text, for the terminal and the report."""

from howdeep_analysis.behavior.results import Anova, Behavior, Performance
from howdeep_analysis.behavior.summary import BIN_MS

# Field -> (title, format)
_MEASURES = {
    "participants": ("participants", ","),
    "images": ("image names", ","),
    "trials": ("trials", ","),
    "timeouts": ("timeouts", ","),
    "timeout_rate": ("timeout rate", ".3f"),
    "accuracy": ("accuracy", ".3f"),
    "hit_rate": ("hit rate", ".3f"),
    "false_alarm_rate": ("false-alarm rate", ".3f"),
    "d_prime": ("d'", "z.2f"),
    "criterion": ("criterion", "z.2f"),
    "d_prime_2afc": ("two-alternative d' (the paper's)", "z.2f"),
    "rt_mean_ms": ("correct RT, mean (ms)", "z.0f"),
    "rt_sd_ms": ("correct RT, standard deviation (ms)", "z.0f"),
    "min_rt_ms": ("MinRT, median (ms)", ".0f"),
    "without_min_rt": ("participants with no MinRT", ","),
}
MIN_RT = (
    "MinRT is the shortest reaction time at which a participant is above chance: the middle of "
    f"the first {BIN_MS} ms bin that passes a binomial test."
)
_TWO_SIDED = {"hit_rate", "false_alarm_rate", "d_prime", "criterion", "d_prime_2afc"}


def summary_table(summary: Behavior) -> list[list[str]]:
    """The header, then a row per measure."""
    groups = [summary, *summary.by_condition.values()]
    return [["", "all [95% interval]", *summary.by_condition]] + [
        [title, *(_cell(group, field, style) for group in groups)]
        for field, (title, style) in _MEASURES.items()
        if not (summary.classes_named > 2 and field in _TWO_SIDED)
    ]


def _cell(group: Performance, field: str, style: str) -> str:
    if (value := getattr(group, field)) is None:
        return "-"
    bounds = ", ".join(format(bound, style) for bound in group.intervals.get(field, ()))
    return f"{value:{style}} [{bounds}]" if bounds else format(value, style)


def anova_sentence(anova: Anova) -> str:
    kind = "repeated measures, Greenhouse-Geisser" if anova.repeated_measures else "one-way ANOVA"
    return (
        f"Accuracy across conditions ({kind}): F({round(anova.df_between, 2):g}, "
        f"{round(anova.df_within, 2):g}) = {anova.f:.2f}, p {_p_value(anova.p, '= ')}"
    )


def tukey_table(anova: Anova) -> list[list[str]]:
    """The header, then a row per pair of conditions."""
    test = "Paired t-tests, Bonferroni" if anova.repeated_measures else "Tukey's HSD"
    return [[test, "difference in accuracy [95% interval]", "p"]] + [
        [
            f"{pair.first} minus {pair.second}",
            f"{pair.difference:z.3f} [{pair.interval[0]:z.3f}, {pair.interval[1]:z.3f}]",
            _p_value(pair.p),
        ]
        for pair in anova.pairs
    ]


def _p_value(p: float, equals: str = "") -> str:
    return f"{equals}{p:.2g}" if p >= 1e-4 else "< 0.0001"
