"""The few families that `compare` tries for one kind of data."""

SHORT_LISTS = {  # those that each field uses, which a user asks for by these names
    "lifetimes": ("weibull", "lognormal", "loglogistic", "gamma", "exponential", "gompertz", "generalized_gamma"),
    "floods": ("gev", "gumbel", "log_pearson3", "pearson3", "lognormal", "lognormal3", "gamma"),
    "losses": ("lognormal", "gamma", "weibull", "inverse_gaussian", "loglogistic", "inverse_gamma", "lomax", "burr"),
}

# For the positive values among amounts with exact zeros.
POSITIVE_PARTS = ("lognormal", "gamma", "weibull", "inverse_gaussian", "loglogistic", "lomax", "exponential")
