"""`cupy.random.default_rng()`, on top of `RandomState`, whose kernels CuPy compiles itself."""

import weakref

import cupy

from simulator.stand_ins import refusing_the_rest

__getattr__ = refusing_the_rest(__name__)
# These take the same arguments in both classes.
_AS_IN_RANDOM_STATE = {
    *("beta", "binomial", "chisquare", "dirichlet", "exponential", "f", "gamma", "geometric"),
    *("hypergeometric", "logseries", "poisson", "power", "uniform"),
}
_states = weakref.WeakKeyDictionary()  # by bit generator, which generators may share


def init_curand(*arguments):
    """A bit generator calls this as it is made. Only its seed is used here."""


def _given(values, out):
    if out is None:
        return values
    out[...] = values
    return out


class Generator:
    def __init__(self, bit_generator):
        self.bit_generator = bit_generator

    @property
    def _state(self):
        if self.bit_generator not in _states:
            _states[self.bit_generator] = cupy.random.RandomState(int(self.bit_generator._seed))
        return _states[self.bit_generator]

    def __getattr__(self, name):
        if name not in _AS_IN_RANDOM_STATE:
            raise AttributeError(f"the simulator's Generator has no stand-in for {name}")
        return getattr(self._state, name)

    def random(self, size=None, dtype="float64", out=None):
        return _given(self._state.random_sample(size if out is None else out.shape, dtype), out)

    def standard_normal(self, size=None, dtype="float64", out=None):
        return _given(self._state.standard_normal(size if out is None else out.shape, dtype), out)

    def integers(self, low, high=None, size=None, dtype="int64", endpoint=False):
        low, high = (0, low) if high is None else (low, high)
        return self._state.randint(low, high + endpoint, size, dtype)


class FeistelBijection:
    """CuPy 14 draws a sample without replacement from this."""

    def __init__(self, count, keys):
        self._count, self._seed = count, int(keys[0])

    def __call__(self, size):
        return cupy.random.RandomState(self._seed).permutation(self._count)[:size]
