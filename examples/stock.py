"""Stock for 100,000 products, some with three days of history."""

import simulated

import thetahat as th

sales = simulated.sales()

demand = th.posterior(sales, "poisson", y="units", by="sku", prior="pooled")
stock = demand.predict().quantile(0.95)

truth = simulated.demand()
enough = truth.cdf(stock)

print(f"Learnt prior: {demand.priors['mean']}. The truth: {simulated.DEMAND}")
print(f"Stock of the first products: {stock[:8]}")
print(f"If their means were known:   {truth.quantile(0.95)[:8]}")
print(f"The stock lasts on {enough.mean():.1%} of days; with three days' history, {enough[demand.n == 3].mean():.1%}.")
