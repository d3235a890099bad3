"""`thetahat study`."""

import thetahat as th
from thetahat.cli import flags, output
from thetahat.families.multivariate import AnyDistribution
from thetahat.families.text import distribution_from


def study(
    distribution: flags.Distribution,
    n: flags.Sizes,
    repeats: flags.Repeats = 10_000,
    quantile: flags.Quantile = None,
    censoring: flags.Censoring = None,
    level: flags.Level = 0.95,
    method: flags.Method = None,
    intervals: flags.Intervals = None,
    seed: flags.Seed = None,
    as_json: flags.Json = False,
    target: flags.Output = None,
    plot: flags.Plot = None,
) -> None:
    """Simulate an estimator's bias, variance, error and interval coverage."""
    output.check_targets("", output=target, plot=plot)
    result = th.study(
        _true_distribution(distribution),
        [int(size) if size.is_integer() else size for size in flags.numbers("n", n)],  # type: ignore[misc]
        repeats,
        quantiles=flags.numbers("quantile", quantile),
        censoring=_time_or_distribution(censoring) if censoring else None,
        level=level,
        method=method,
        intervals=intervals,
        seed=seed,
    )
    if target:
        output.write_table(result.columns(), target)
    if plot:
        with output.replacing(plot) as scratch:
            result.plot().savefig(scratch, format=plot.suffix[1:].lower())
    with output.printing():
        print(output.strict_json({"rows": result.rows, "notes": result.notes}) if as_json else result)


def _time_or_distribution(text: str) -> float | th.Distribution:
    try:
        return float(text)
    except ValueError:
        times = distribution_from(text)
    if not isinstance(times, th.Distribution):
        raise th.DataError(f"--censoring takes a time or a distribution of times, and {text} is neither.")
    return times


def _true_distribution(text: str) -> AnyDistribution:
    found = distribution_from(text)
    if not isinstance(found, AnyDistribution):
        raise th.DataError(f"{text} is a prior. A study needs a distribution of data.")
    return found
