"""The maximum-likelihood linear transform: one square matrix under which diagonal Gaussians fit best."""

import numpy as np


def fit_mllt(counts: np.ndarray, covariances: np.ndarray, iterations: int = 10) -> np.ndarray:
    """Maximise N log|det A| - 1/2 sum_j N_j log det diag(A C_j A') a row at a time (Gales, 1999).

    N_j and C_j are each Gaussian's count and full covariance.
    """
    matrix = np.eye(covariances.shape[1])
    for _ in range(iterations):
        variances = np.einsum("id,kde,ie->ki", matrix, covariances, matrix, optimize=True)
        inverses = np.linalg.inv(np.tensordot((counts[:, None] / variances).T, covariances, 1))
        for row, inverse in [*enumerate(inverses)] * 3:
            cofactors = np.linalg.inv(matrix)[:, row]
            matrix[row] = inverse @ cofactors * np.sqrt(counts.sum() / (cofactors @ inverse @ cofactors))
    return matrix


class Scatter:
    """Full covariances of frames by class, summed a piece at a time."""

    def __init__(self, classes: int, dimension: int) -> None:
        self._counts = np.zeros(classes)
        self._sums = np.zeros((classes, dimension))
        self._products = np.zeros((classes, dimension, dimension))

    def add(self, features: np.ndarray, classes: np.ndarray) -> None:
        order = np.argsort(classes, kind="stable")
        found, starts = np.unique(classes[order], return_index=True)
        for k, rows in zip(found, np.split(features[order].astype(np.float64), starts[1:]), strict=False):
            self._counts[k] += len(rows)
            self._sums[k] += rows.sum(axis=0)
            self._products[k] += rows.T @ rows

    def transform(self) -> np.ndarray:
        """The MLLT of the classes with enough frames for a covariance, or the identity if there are none."""
        dimension = self._sums.shape[1]
        used = self._counts > 2 * dimension
        if not used.any():
            return np.eye(dimension)
        counts, means = self._counts[used], self._sums[used] / self._counts[used, None]
        covariances = self._products[used] / counts[:, None, None] - means[:, :, None] * means[:, None, :]
        return fit_mllt(counts, covariances + 1e-6 * np.eye(dimension))
