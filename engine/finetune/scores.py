import warnings
from typing import Any

import numpy as np
from numpy.typing import NDArray
from scipy.stats import spearmanr
from sklearn.metrics import accuracy_score, f1_score, matthews_corrcoef

from paribus.data.tasks.catalog import Metric


def score(metric: Metric, predictions: NDArray[np.float32], labels: NDArray[Any]) -> float:
    """The metric times 100, from class probabilities or scores. NaN where it is undefined."""
    if not np.isfinite(predictions).all():
        return np.nan
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")  # of one class or one value predicted throughout, which the result shows
        if metric == "spearman":
            return 100 * float(spearmanr(predictions, labels).statistic)
        function = {"accuracy": accuracy_score, "f1": f1_score, "matthews": matthews_corrcoef}[metric]
        return 100 * float(function(labels, predictions.argmax(1)))
