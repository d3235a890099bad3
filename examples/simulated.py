"""The examples' data, and the truths behind it. As a script, it writes the tables to a temporary folder as CSV."""

import tempfile
from pathlib import Path

import numpy as np
import pandas as pd

import thetahat as th

FLOW = th.gev(shape=0.1, loc=300, scale=80)
LIFE = th.weibull(shape=3.5, scale=1000)
LOSS = th.lognormal(meanlog=7.5, sdlog=1.2)
CLAIM_RATE = {"young": 0.5, "middle": 0.2, "old": 0.3}
POWER = 1.4  # of the Tweedie distribution of a policy's cost
DISTRICT_RISK = th.lognormal(meanlog=0, sdlog=0.3).sample(300, seed=11)
DEMAND = th.gamma(shape=2, scale=1.5)  # of the products' mean daily sales
SENSORS = ["heat", "pressure", "vibration"]
JUNE = th.multivariate_normal([60, 5, 1], [[4, 0.48, 0.1], [0.48, 0.09, 0.01], [0.1, 0.01, 0.01]])
JULY = th.multivariate_normal([60, 5.1, 1], JUNE.params["cov"])
FAULTY_HOUR = 14
CURVE = {"top": 2, "ec50": 3, "h": 1.3}
BUYING_ODDS = {"desktop": 0.06, "phone": 0.03, "tablet": 0.04}  # on the old page
ODDS_RATIO = 1.3
MODES = {  # a Weibull's shape, its scale in hours at 85 °C, the activation energy in eV, and the lots' sd of log life
    "seal": (1.5, 9000, 0.45, 0.0),
    "winding": (3.0, 6000, 0.7, 0.3),
}
STATES = {  # of the logarithms of a pump's readings
    "sound": th.multivariate_normal([4.0, 1.6, 0.0], 0.004 * np.eye(3)),
    "clogged": th.multivariate_normal([4.1, 1.9, 0.0], 0.004 * np.diag([1, 4, 1])),
    "worn": th.multivariate_normal([4.1, 1.6, 0.4], 0.004 * np.array([[2, 0, 3], [0, 1, 0], [3, 0, 9]])),
}
RAIN = th.lomax(shape=8, scale=np.linspace(25, 50, 12).reshape(3, 4))  # of a day, in each cell


def floods():
    """Sixty yearly peaks."""
    return pd.DataFrame({"flow": FLOW.sample(60, seed=1).round(1)})


def units():
    """A test that stops at 900 hours."""
    hours = LIFE.sample(15, seed=2).round()
    return pd.DataFrame({"hours": hours.clip(max=900), "failed": hours < 900})


def arrhenius(celsius):
    """1 / kT, from its value at 85 °C. Its coefficient for log life is the activation energy in eV."""
    return 11605 / (celsius + 273.15) - 11605 / 358.15


def motor_lives(celsius, lot_effect, rng):
    """The time at which each mode would end each motor's life."""
    return pd.DataFrame(
        {
            mode: th.weibull(shape, scale * np.exp(energy * arrhenius(celsius) + sd * lot_effect)).sample(seed=rng)
            for mode, (shape, scale, energy, sd) in MODES.items()
        }
    )


def motors():
    """Five motors from each of ten lots at each of three temperatures, for at most 5,000 hours."""
    rng = np.random.default_rng(13)
    table = pd.DataFrame({"celsius": np.tile([85, 105, 125], 50), "lot": np.repeat(np.arange(10), 15)})
    lives = motor_lives(table.celsius.to_numpy(), rng.normal(size=10)[table.lot], rng)
    hours = lives.min(axis=1).round(1)
    return table.assign(hours=hours.clip(upper=5000), mode=lives.idxmin(axis=1).where(hours < 5000, "running"))


def claims():
    """Losses below the deductible are never reported, and those above the limit are recorded as the limit."""
    rng = np.random.default_rng(3)
    loss, deductible = LOSS.sample(1000, rng).round(2), rng.choice([0, 500, 1000], 1000)
    losses = pd.DataFrame({"loss": loss.clip(max=20_000), "below_limit": loss < 20_000, "deductible": deductible})
    return losses[loss > deductible]


def policies():
    rng = np.random.default_rng(4)
    table = pd.DataFrame({"age": rng.choice([*CLAIM_RATE], 3000), "years": rng.uniform(0.2, 3, 3000).round(2)})
    return table.assign(claims=th.negative_binomial(table.age.map(CLAIM_RATE) * table.years, size=1.5).sample(seed=rng))


def renewals():
    return pd.DataFrame({"age": [*CLAIM_RATE], "years": 1})


def premium(table):
    """The true mean cost of a year's cover."""
    return 1000 * table.age.map(CLAIM_RATE) * DISTRICT_RISK[table.district]


def costs():
    """Each policy's total of claims, which is mostly 0."""
    rng = np.random.default_rng(12)
    table = pd.DataFrame({"age": rng.choice([*CLAIM_RATE], 60_000), "district": rng.integers(0, 300, 60_000)})
    years = rng.uniform(0.2, 3, 60_000).round(2)
    cost = th.tweedie(premium(table) * years, 170 * years ** (1 - POWER), POWER).sample(seed=rng)
    return table.assign(years=years, cost=cost.round(2))


def quotes():
    return pd.DataFrame({"age": [*CLAIM_RATE], "district": [7, 7, 120], "years": 1})


def demand():
    """Each product's true daily sales."""
    return th.poisson(DEMAND.sample(100_000, seed=5))


def sales():
    """From 3 to 14 days of each product."""
    rng, mean = np.random.default_rng(6), demand().mean()
    sku = np.repeat(np.arange(len(mean)), rng.integers(3, 15, len(mean)))
    return pd.DataFrame({"sku": sku, "units": rng.poisson(mean[sku])})


def readings(truth, hours, seed):
    """One cell in fifty is missing."""
    rng = np.random.default_rng(seed)
    table = pd.DataFrame(truth.sample(hours, rng).round(3), columns=SENSORS)
    return table.mask(rng.random(table.shape) < 0.02)


def june():
    return readings(JUNE, 720, seed=7)


def july():
    return readings(JULY, 744, seed=8)


def today():
    """In one hour the heat is high and the pressure low. Neither is rare by itself."""
    table = readings(JUNE, 24, seed=9)
    table.loc[FAULTY_HOUR] = [63, 4.6, 1]
    return table


def response(dose):
    """The true distribution of the optical density."""
    top, ec50, h = CURVE.values()
    return th.normal(top * dose**h / (dose**h + ec50**h), 0.03 * np.exp(0.08 * dose))


def assay():
    dose = np.repeat([0, 0.5, 1, 2, 4, 8, 16], 6)
    return pd.DataFrame({"dose": dose, "od": response(dose).sample(seed=10).round(3)})


def doses():
    return pd.DataFrame({"dose": [5]})


def visits():
    """Each visitor sees one of two pages, at random."""
    rng = np.random.default_rng(11)
    table = pd.DataFrame({"page": rng.choice(["old", "new"], 20_000), "device": rng.choice([*BUYING_ODDS], 20_000)})
    odds = table.device.map(BUYING_ODDS) * np.where(table.page == "new", ODDS_RATIO, 1)
    return table.assign(bought=rng.binomial(1, odds / (1 + odds)))


def pumps(count, seed):
    rng = np.random.default_rng(seed)
    states = rng.choice([*STATES], count)
    logarithms = np.array([STATES[state].sample(seed=rng) for state in states])
    return pd.DataFrame(np.exp(logarithms), columns=SENSORS).assign(state=states)


def rain_grid():
    """Thirty years of days in twelve cells, of which two are sea."""
    import xarray as xr

    values = RAIN.sample(30 * 365, seed=12)
    values[:, 0, :2] = np.nan
    return xr.DataArray(values, dims=["day", "lat", "lon"], coords={"lat": [50, 51, 52], "lon": [3, 4, 5, 6]})


def write(folder):
    tables = floods, units, motors, claims, policies, renewals, costs, quotes, sales, june, today, assay, doses, visits
    for table in tables:
        table().to_csv(Path(folder, f"{table.__name__}.csv"), index=False)
    return folder


if __name__ == "__main__":
    print(write(tempfile.mkdtemp(prefix="thetahat-")))
