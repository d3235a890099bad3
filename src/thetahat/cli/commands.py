"""The list of subcommands."""

import typer

import thetahat as th
from thetahat.cli.compare import compare
from thetahat.cli.fit import fit
from thetahat.cli.output import printing
from thetahat.cli.posterior import posterior
from thetahat.cli.predict import predict
from thetahat.cli.study import study
from thetahat.cli.update import update
from thetahat.families import catalog
from thetahat.families.family import Family
from thetahat.families.traits import Response
from thetahat.report.page import Grid

app = typer.Typer(add_completion=False, no_args_is_help=True, pretty_exceptions_enable=False, rich_markup_mode=None)


@app.callback(invoke_without_command=True)
def _main(version: bool = typer.Option(False, "--version", help="Prints the version.")) -> None:
    """Estimate probability models from data.

    Exit code 0: done. 2: bad input. 3: no estimate exists. 130: interrupted.
    """
    if version:
        print(f"thetahat {th.__version__}")
        raise typer.Exit


def families() -> None:
    """List the families, with their parameters and the values they take."""
    rows = [
        [kind if name == names[0] else "", repr(family := catalog.named(name)), _values(family)]
        for kind, names in catalog.KINDS.items()
        for name in names
    ]
    with printing():
        print(Grid(["kind", "family", "each value is"], rows, labels=3).text())


def _values(family: Family) -> str:
    """Return in words what each value of the family is."""
    if family.response == Response.LABELS:
        return "a label"
    return "an angle in radians" if family.support.circular else str(family.support)


for command in (fit, posterior, compare, predict, update, study, families):
    app.command()(command)
