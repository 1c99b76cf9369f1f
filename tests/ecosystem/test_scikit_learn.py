"""scikit-learn's estimators give on tensors what they give on NumPy arrays."""

import numpy as np
import pytest
import sklearn
from numpy.testing import assert_allclose
from sklearn.decomposition import PCA
from sklearn.discriminant_analysis import LinearDiscriminantAnalysis
from sklearn.linear_model import Ridge
from sklearn.metrics import accuracy_score, r2_score
from sklearn.preprocessing import MinMaxScaler, StandardScaler

import rushlight as rl


@pytest.fixture
def data(rng):
    labels = np.arange(60) % 3
    features = rng.normal(size=(60, 5)) * [3, 2, 1.5, 1, 0.5] + rng.normal(size=(3, 5))[labels] * 2
    return features, labels


def assert_same_on_tensors(function, *arrays):
    expected = function(*arrays)
    with sklearn.config_context(array_api_dispatch=True):
        results = function(*map(rl.tensor, arrays))
    for result, wanted in zip(results, expected, strict=True):
        assert isinstance(result, rl.Tensor if isinstance(wanted, np.ndarray) else float)
        assert_allclose(np.asarray(result), wanted, atol=1e-9, strict=True)


@pytest.mark.parametrize("solver", ["full", "covariance_eigh", "randomized"])
def test_principal_components(solver, data, device):
    def run(x):
        pca = PCA(2, svd_solver=solver, power_iteration_normalizer="QR", random_state=0)
        scores = pca.fit_transform(x)
        return scores, pca.components_, pca.explained_variance_, pca.inverse_transform(scores)

    assert_same_on_tensors(run, data[0])


def test_linear_discriminants(data, device):
    def run(x, y):
        lda = LinearDiscriminantAnalysis().fit(x, y)
        return lda.predict(x), lda.predict_proba(x), lda.coef_, accuracy_score(y, lda.predict(x))

    assert_same_on_tensors(run, *data)


def test_ridge_regression(data, device):
    def run(x, y):
        ridge = Ridge(alpha=0.5, solver="svd").fit(x, y)
        return ridge.coef_, ridge.predict(x), r2_score(y, ridge.predict(x))

    assert_same_on_tensors(run, data[0], data[0] @ np.arange(5) + data[1])


@pytest.mark.parametrize("scaler", [StandardScaler, MinMaxScaler])
def test_scalers(scaler, data, device):
    assert_same_on_tensors(lambda x: [scaler().fit_transform(x)], data[0])
