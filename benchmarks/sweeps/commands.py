"""Whole processes of the command line."""

import tempfile

import polars as pl
from processes import COMPARE_SCRIPT, FIT_SCRIPT, process

from sweeps.cases import Case
from sweeps.labels import answers
from sweeps.learnt import visits
from sweeps.mixtures import clustered
from sweeps.tables import table
from sweeps.tails import policies
from sweeps.vectors import sensors, with_gaps

SCRIPTS = {"fit FILE --y x --family gamma": FIT_SCRIPT, "compare FILE --y x": COMPARE_SCRIPT}


def on_file(rows, *commands):
    with tempfile.TemporaryDirectory() as folder:
        names = {"FILE": "table.csv", "MODEL": "model.json", "OUTPUT": "out.csv", "REPORT": "report.html"}
        paths = {word: f"{folder}/{name}" for word, name in names.items()}
        pl.from_pandas(rows).write_csv(paths["FILE"])
        for command in commands:
            ours = process("-m", "thetahat", *(paths.get(word, word) for word in command.split()))
            peer = ("pandas and SciPy", process("-c", SCRIPTS[command], paths["FILE"])) if command in SCRIPTS else ()
            if "--save" in command:  # in full, since the next one needs the model
                ours()
            yield Case(f"`thetahat {command.replace('|', '¦')}`", ours, *peer)


def commands(n):
    yield from on_file(
        table(n).rename(columns={"amount": "x"}),
        *SCRIPTS,
        "fit FILE --y x --family gamma --by store",
        "fit FILE --y hours --event failed --family weibull --quantile 0.1",
        "fit FILE --formula units~a+b+region --family poisson --save MODEL",
        "predict MODEL FILE --output OUTPUT",
        "posterior FILE --y x --family gamma",
        "fit FILE --y x --family gamma --report REPORT",
    )


def model_commands(n):
    yield from on_file(
        with_gaps(sensors(n, 10)),
        "fit FILE --family multivariate_normal --structure shrunk --missing use --save MODEL",
        "predict MODEL FILE --explain --output OUTPUT",
        "predict MODEL FILE --impute --output OUTPUT",
    )
    yield from on_file(
        clustered(n),
        "fit FILE --y s0 --family mixture(normal,2)",
        "fit FILE --family mixture(multivariate_normal,3) --save MODEL",
        "predict MODEL FILE --output OUTPUT",
    )
    yield from on_file(
        answers(n),
        "fit FILE --formula choice~a+b+region --family categorical --term-tests",
        "fit FILE --formula amount~a --family gamma --by store --at a=1 --quantile 0.9",
    )
    yield from on_file(
        visits(n),
        "fit FILE --formula level~x+(x|subject) --at x=1 --quantile 0.9",
        "fit FILE --formula units~s(age)+s(hour) --family poisson --report REPORT",
    )
    yield from on_file(
        policies(n),
        "compare FILE --y cost",
        "fit FILE --y rain --family generalized_pareto --threshold 5 --years 100 --per-year 365",
    )
