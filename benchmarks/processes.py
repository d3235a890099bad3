"""Whole processes on a small CSV: our command beside a script in which pandas reads and SciPy fits."""

import os
import subprocess
import sys
import tempfile

import numpy as np
from comparing import FAMILIES, PEERS
from harness import Race

READ = """
import sys, pandas, scipy.stats
x = pandas.read_csv(sys.argv[1])["x"].to_numpy()
"""
FIT_SCRIPT = f"{READ}print(scipy.stats.gamma.fit(x, floc=0))"
COMPARE_SCRIPT = f"""{READ}
peers = [(getattr(scipy.stats, name), held) for name, held in {PEERS}]
print(sorted((peer.nnlf(peer.fit(x, **held), x), peer.name) for peer, held in peers))
"""
BYTECODE = os.path.join(sys.prefix, "bytecode")


def process(*arguments, has_cache=True):
    """Both sides run from bytecode, as installed packages do, even where the environment forbids writing it."""

    def call():
        with tempfile.TemporaryDirectory() as empty:
            environment = os.environ | {"PYTHONDONTWRITEBYTECODE": "", "PYTHONPYCACHEPREFIX": BYTECODE}
            environment |= {} if has_cache else {"THETAHAT_CACHE": empty}
            subprocess.run([sys.executable, *arguments], check=True, capture_output=True, env=environment)

    return call


def races():
    with tempfile.TemporaryDirectory() as folder:
        file = f"{folder}/small.csv"
        np.savetxt(file, np.random.default_rng(7).gamma(2.5, 3, 100), header="x", comments="")
        fitting, ranking = ("a script with one SciPy fit", FIT_SCRIPT), ("a script with 20 SciPy fits", COMPARE_SCRIPT)
        for verb, what, flags, (peer, script), goals in (
            ("fit", "gamma", ["--family", "gamma"], fitting, (1.5, 0.5)),
            ("compare", "20 families", ["--family", ",".join(FAMILIES)], ranking, (1, 0.15)),
            ("compare", "all that suit", [], ranking, (1, 0.15)),
        ):
            for has_cache, goal in zip((True, False), goals, strict=True):
                ours = process("-m", "thetahat", verb, file, *flags, has_cache=has_cache)
                work = f"`thetahat {verb}`, {what}{'' if has_cache else ', empty cache'}"
                yield Race(work, peer, goal, ours, process("-c", script, file), warm_ups=1)
