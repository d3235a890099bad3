"""The few families that `compare` tries for one kind of data."""

from collections.abc import Collection

SHORT_LISTS = {  # those that each field uses, which a user asks for by these names
    "lifetimes": ("weibull", "lognormal", "loglogistic", "gamma", "exponential", "gompertz", "generalized_gamma"),
    "floods": ("gev", "gumbel", "log_pearson3", "pearson3", "lognormal", "lognormal3", "gamma"),
    "losses": ("lognormal", "gamma", "weibull", "inverse_gaussian", "loglogistic", "inverse_gamma", "lomax", "burr"),
}

# For the positive values among amounts with exact zeros.
POSITIVE_PARTS = ("lognormal", "gamma", "weibull", "inverse_gaussian", "loglogistic", "lomax", "exponential")


def mixture_components(tried: Collection[str]) -> tuple[str, ...]:
    """Return the families whose mixtures are worth trying, given the single families that were."""
    of_counts = "binomial" if "binomial" in tried else "poisson"
    return ("normal", "lognormal", "weibull", of_counts, "negative_binomial", "multivariate_normal", "multivariate_t")
