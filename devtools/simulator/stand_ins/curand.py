"""Random numbers for `cupy.random`. They have cuRAND's distributions, and not its values."""

from dataclasses import dataclass

import cupy

from simulator.stand_ins import array_at, refusing_the_rest

CURAND_RNG_PSEUDO_DEFAULT, CURAND_RNG_PSEUDO_XORWOW, CURAND_RNG_PSEUDO_MRG32K3A = 100, 101, 121
CURAND_RNG_PSEUDO_MTGP32, CURAND_RNG_PSEUDO_MT19937 = 141, 142
CURAND_RNG_PSEUDO_PHILOX4_32_10 = 161
__getattr__ = refusing_the_rest(__name__)

# SplitMix64, whose nth number needs none of those before it. `uniform` is in (0, 1], as in cuRAND.
_PREAMBLE = """
    typedef unsigned long long Bits;
    __device__ Bits mix(Bits z) {
      z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9ull;
      z = (z ^ z >> 27) * 0x94D049BB133111EBull;
      return z ^ z >> 31;
    }
    __device__ Bits nth(Bits seed, Bits n) {
      return mix(mix(seed) + (n + 1) * 0x9E3779B97F4A7C15ull);
    }
    __device__ double uniform(Bits bits) { return ((bits >> 11) + 1) / 9007199254740992.0; }
    __device__ double normal(Bits bits) {
      return sqrt(-2 * log(uniform(bits))) * cospi(2 * uniform(mix(bits)));
    }
"""


@dataclass
class _Generator:
    seed: int = 0
    offset: int = 0


def _filler(dtype, formula):
    kernel = cupy.ElementwiseKernel(
        "uint64 seed, uint64 offset, float64 mean, float64 deviation",
        "T y",
        f"const Bits bits = nth(seed, offset + i); y = {formula};",
        "random",
        preamble=_PREAMBLE,
    )

    def fill(generator, address, count, mean=0, deviation=1):
        if cupy.cuda.get_current_stream().is_capturing():  # each launch would give the same numbers
            raise NotImplementedError("the simulator has no stand-in for cuRAND in a graph")
        offset, generator.offset = generator.offset, generator.offset + count
        kernel(
            generator.seed, offset, float(mean), float(deviation), array_at(address, count, dtype)
        )

    return fill


_NORMAL = "mean + deviation * normal(bits)"
generate = _filler("uint32", "bits >> 32")
generateUniform, generateUniformDouble = (_filler(each, "uniform(bits)") for each in "fd")
generateNormal, generateNormalDouble = (_filler(each, _NORMAL) for each in "fd")
generateLogNormal, generateLogNormalDouble = (_filler(each, f"exp({_NORMAL})") for each in "fd")


def createGenerator(method):
    return _Generator()


def destroyGenerator(generator):
    pass  # it is a Python object


def setPseudoRandomGeneratorSeed(generator, seed):
    generator.seed = int(seed)


def setGeneratorOffset(generator, offset):
    generator.offset = offset
