"""A classifier and a density model in scikit-learn pipelines: which fault a pump has, and whether it is like any."""

import numpy as np
import simulated
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import FunctionTransformer

from thetahat.sklearn import Classifier, Density

pumps, later = simulated.pumps(600, seed=12), simulated.pumps(2000, seed=13)
readings, later_readings = pumps[simulated.SENSORS], later[simulated.SENSORS]
logarithms = FunctionTransformer(np.log)

models = {"classifier__model": ["softmax", "gaussian"]}
classifier = GridSearchCV(make_pipeline(logarithms, Classifier()), models, scoring="neg_log_loss")
classifier.fit(readings, pumps.state)
accuracy = np.mean(classifier.predict(later_readings) == later.state)
print(f"{classifier.best_estimator_[-1]} names the state of {accuracy:.1%} of later pumps.")

families = {"density__family": [f"mixture(multivariate_normal, {count})" for count in (2, 3, 4)]}
density = GridSearchCV(make_pipeline(logarithms, Density()), families, cv=3).fit(readings)
cutoff = np.quantile(density.score_samples(readings), 0.01)
flagged = np.mean(density.score_samples(later_readings) < cutoff)
print(f"{density.best_estimator_[-1]} finds {flagged:.1%} of later pumps unusual.")
print(f"The truth: {len(simulated.STATES)} Gaussian states, each with its own covariance, and 1% should be flagged.")
