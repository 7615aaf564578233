"""One layer's block of the Fisher matrix, as the Kronecker product of two small factors.

Dense layers follow Martens and Grosse (2015), and convolutions Grosse and Martens (2016). A block's
matrices are [inputs, outputs], with the bias as the last row.
"""

from dopa_ext.compute.backend import keras, tf
from dopa_ext.compute.runtime import full_float32
from dopa_ext.networks.layers import Bias

_LEAST_EIGENVALUE = 1e-6
_LARGEST_SOLVE = 256


class Block:
    def __init__(
        self, layer: keras.Layer, name: str, damping: float, factored_damping: bool
    ) -> None:
        self.layer, self.name = layer, name
        self._damping, self._factored = damping, factored_damping
        own = (getattr(layer, "kernel", None), layer.bias)
        self.weights = [weight.value for weight in own if weight is not None]
        self._units = self.weights[0].shape[-1]
        self._rows = [weight.shape.num_elements() // self._units for weight in self.weights]
        sizes = (sum(self._rows), self._units)
        self.factors = [_zeros(size, size) for size in sizes]  # These are A and G.
        # These hold the factors' damped inverses, or else their eigenvectors.
        self.bases = [_zeros(size, size) for size in sizes]
        self.eigenvalues = [] if factored_damping else [_zeros(size) for size in sizes]

    def state_variables(self) -> dict[str, tf.Variable]:
        groups = {"factor": self.factors, "basis": self.bases, "eigenvalues": self.eigenvalues}
        return {
            f"{self.name}/{name}_{side}": variable
            for name, variables in groups.items()
            for side, variable in zip("ag", variables, strict=False)
        }

    def estimate(self, inputs: tf.Tensor, gradients: tf.Tensor, samples: int) -> list[tf.Tensor]:
        """Gives the factors A and G of one batch.

        A comes from the layer's inputs, and G from each sample's gradient at its pre-activations.
        """
        layer = self.layer
        if isinstance(layer, keras.layers.Conv2D):
            geometry = ([1, *x, 1] for x in (layer.kernel_size, layer.strides, layer.dilation_rate))
            inputs = tf.image.extract_patches(inputs, *geometry, layer.padding.upper())
        x = tf.cast(tf.reshape(inputs, [-1, inputs.shape[-1]]), tf.float32)
        a = tf.ones([1, 1]) if isinstance(layer, Bias) else _second_moment(x, layer.use_bias)
        d = tf.cast(tf.reshape(gradients, [-1, self._units]), tf.float32)
        # A is a mean over samples and positions; G a mean over samples, but a sum over positions.
        return [a, tf.matmul(d, d, True) / samples]

    @full_float32()
    def decompose(self) -> None:
        """Inverts the damped factors, or finds their eigenvectors. It runs eagerly."""
        if self._factored:
            means = [float(tf.linalg.trace(factor)) / factor.shape[0] for factor in self.factors]
            balance = (means[0] / means[1]) ** 0.5 if min(means) > 0 else 1.0
            shares = (balance * self._damping**0.5, self._damping**0.5 / balance)
            for factor, inverse, damping in zip(self.factors, self.bases, shares, strict=True):
                inverse.assign(_damped_inverse(factor, damping))
        else:
            for factor, basis, own in zip(self.factors, self.bases, self.eigenvalues, strict=True):
                # In float32 the solver can fail to converge on factors of low rank.
                values, vectors = tf.linalg.eigh(tf.cast(factor, tf.float64))
                basis.assign(tf.cast(vectors, tf.float32))
                own.assign(tf.cast(tf.where(values < _LEAST_EIGENVALUE, 0.0, values), tf.float32))

    def precondition(self, gradients: list[tf.Tensor]) -> list[tf.Tensor]:
        """Multiplies the gradients of `weights` by the damped block's inverse, keeping shapes."""
        gradient = tf.concat([tf.reshape(g, [-1, self._units]) for g in gradients], axis=0)
        left, right = self.bases
        natural = tf.matmul(left, gradient, transpose_a=True) @ right
        if not self._factored:
            natural /= self.eigenvalues[0][:, None] * self.eigenvalues[1] + self._damping
            natural = tf.matmul(left @ natural, right, transpose_b=True)
        pieces = zip(tf.split(natural, self._rows), self.weights, strict=True)
        return [tf.reshape(piece, weight.shape) for piece, weight in pieces]


def _second_moment(x: tf.Tensor, with_ones: bool) -> tf.Tensor:
    """Gives the mean over rows of x' x, or of [x, 1]' [x, 1] without copying x to append ones."""
    moment = tf.matmul(x, x, True) / x.shape[0]
    if not with_ones:
        return moment
    mean = tf.reduce_mean(x, axis=0)
    top = tf.concat([moment, mean[:, None]], axis=1)
    return tf.concat([top, tf.concat([mean, [1.0]], axis=0)[None]], axis=0)


def _damped_inverse(factor: tf.Variable, damping: float) -> tf.Tensor:
    identity = tf.eye(factor.shape[0])
    # Where rounding leaves the matrix indefinite, Cholesky gives NaN: then damp it more.
    for boost in range(40):
        half = _inverse_root(factor + damping * 10.0**boost * identity)
        if tf.reduce_all(tf.math.is_finite(tf.linalg.diag_part(half))):
            break
    return tf.matmul(half, half, transpose_a=True)


def _inverse_root(matrix: tf.Tensor) -> tf.Tensor:
    """Inverts the matrix's Cholesky factor by blocks, since products are faster than solves."""
    size, k = matrix.shape[0], matrix.shape[0] // 2
    if size <= _LARGEST_SOLVE:
        return tf.linalg.triangular_solve(tf.linalg.cholesky(matrix), tf.eye(size))
    first = _inverse_root(matrix[:k, :k])
    below = tf.matmul(matrix[k:, :k], first, transpose_b=True)
    second = _inverse_root(matrix[k:, k:] - tf.matmul(below, below, transpose_b=True))
    top = tf.pad(first, [[0, 0], [0, size - k]])
    return tf.concat([top, tf.concat([-second @ below @ first, second], axis=1)], axis=0)


def _zeros(*shape: int) -> tf.Variable:
    return tf.Variable(tf.zeros(shape), trainable=False)
