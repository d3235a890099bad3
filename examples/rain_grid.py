"""The 100-year daily rainfall in each cell of a grid, from the peaks over each cell's own threshold."""

import simulated

import thetahat as th

rain = simulated.rain_grid()  # an xarray DataArray of (day, lat, lon), with NaN over the sea
threshold = rain.quantile(0.97, "day", skipna=False)

cells = th.fit(rain, "generalized_pareto", dim="day", threshold=threshold)
level = cells.return_level(100, per_year=365)
low, high = cells.interval(lambda d: d.return_level(100, per_year=365))

truth = simulated.RAIN.return_level(100, per_year=365)
print(cells, end="\n\n")
print("100-year rainfall", level.to_pandas().round(), "", sep="\n")
print("The truth", truth.round(), "", sep="\n")
print(f"The 95% interval holds it in {((low < truth) & (truth < high)).sum().item()} of {level.count().item()} cells.")
