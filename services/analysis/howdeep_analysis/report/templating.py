"""The templates of the page and the methods, and what they may call."""

import pandas as pd
from jinja2 import Environment, PackageLoader, StrictUndefined, select_autoescape

from howdeep_analysis.figures.curves import MOST_TOLD_APART
from howdeep_analysis.report import behavior_tables
from howdeep_analysis.report.sentences import gaps, in_words
from howdeep_analysis.wording import joined

TEMPLATES = Environment(
    loader=PackageLoader("howdeep_analysis.report"),
    autoescape=select_autoescape(["html"]),
    undefined=StrictUndefined,
    trim_blocks=True,
    lstrip_blocks=True,
)
TEMPLATES.globals |= {"MIN_RT": behavior_tables.MIN_RT, "MOST_TOLD_APART": MOST_TOLD_APART}
TEMPLATES.filters |= {
    "in_words": in_words,
    "gaps": gaps,
    "summary_table": behavior_tables.summary_table,
    "anova_sentence": behavior_tables.anova_sentence,
    "tukey_table": behavior_tables.tukey_table,
    "count": "{:,}".format,
    "counted": lambda number, noun: f"{number:,} {noun}{'s' * (number != 1)}",
    "fixed": lambda value, digits=2: "n/a" if pd.isna(value) else f"{value:z.{digits}f}",
    "exact": "{:.12g}".format,
    "quoted": repr,
    "joined": lambda names: joined(list(names)),
    "paragraph": lambda text: " ".join(text.split()) + "\n",
}
