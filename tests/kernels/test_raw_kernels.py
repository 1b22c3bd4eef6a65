"""Hand-written kernels give their results, and what cannot run gives no result at all."""

from pathlib import Path

import numpy as np
import pytest

from support.processes import script

SOURCE = Path(__file__).with_name("raw.cu").read_text()
NUMBERS = np.random.default_rng(0).integers(-1000, 1000, 256, "int32")


@pytest.fixture
def module(cupy):
    return cupy.RawModule(code=SOURCE)


def test_shared_memory_and_a_barrier(cupy, module):
    image = np.arange(20 * 37, dtype="float32").reshape(20, 37)
    result = cupy.empty((37, 20), "float32")
    arguments = cupy.asarray(image), result, *map(np.int32, image.shape)
    module.get_function("transpose")((3, 2), (16, 16), arguments)
    assert np.array_equal(result.get(), image.T)


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("sum_by_shuffles", NUMBERS.sum()),
        ("sum_in_lockstep", NUMBERS.sum()),
        ("count_odd", 1001 * (NUMBERS & 1).sum()),
    ],
)
def test_warps_and_atomics(cupy, module, name, expected):
    total = cupy.zeros(1, "int32")
    module.get_function(name)((4,), (64,), (cupy.asarray(NUMBERS), total), shared_mem=256)
    assert total.item() == expected


def test_a_recursive_function(cupy, module):
    steps = cupy.empty(9, "int32")
    module.get_function("collatz")((1,), (9,), (steps,))
    assert steps.tolist() == [0, 1, 7, 2, 5, 8, 16, 3, 19]


def test_a_modules_variables(cupy, module):
    weights = cupy.ndarray(3, "float32", module.get_global("weights"))
    launches = cupy.ndarray((), "uint32", module.get_global("launches"))
    weights.set(np.float32([1, 2, 4]))
    result = cupy.empty(4, "float32")
    module.get_function("weigh")((1,), (4,), (result,))
    assert (result.tolist(), launches.item()) == ([1, 2, 4, 1], 6)


def test_half_precision_in_pairs(cupy, module):
    halves = np.arange(0, 0x7C01, 31, "uint16").view("float16")[:1024]
    squares = cupy.asarray(halves)
    module.get_function("square_pairs")((1,), (512,), (squares,))
    with np.errstate(over="ignore"):
        assert np.array_equal(squares.get(), halves * halves)


def test_roundings(cupy, module):
    result, third, above = cupy.empty((3, 4), "float32"), np.float32(1 / 3), np.float32(1e10)
    module.get_function("round_each_way")((1,), (3,), (cupy.array([1 / 3, -1 / 3, 1e10]), result))
    below = np.nextafter(third, np.float32(0))
    assert result.tolist() == [
        [below, third, np.float16(1 / 3), 0],
        [-third, -below, np.float16(-1 / 3), 0],
        [above, above, np.inf, 2**31],
    ]


def test_printf(cuda, module, capfd):
    module.get_function("greet")((1,), (1,), (np.int32(7),))
    cuda.synchronize()
    assert capfd.readouterr().out == "frame 007: 2.5%\n"


@pytest.mark.parametrize(
    ("name", "offset", "words"),
    [
        ("write_at", 4096, "memory that is not CUDA's"),
        ("write_at", 2, "a misaligned access"),
        ("write_shared_at", 64, "outside shared memory"),
        ("read_local_at", 64, "outside local memory"),
        ("spin", 0, "it seems to spin"),
        ("check", 0, "an assertion failed"),
        ("read_the_clock", 0, "cannot run `mov.u64"),
        ("use_a_rare_modifier", 0, "cannot run `cvt.rna.tf32.f32"),
    ],
)
def test_a_kernel_that_fails_leaves_nothing_to_read(sim, cupy, module, name, offset, words):
    with cupy.cuda.using_allocator(None):  # so that the allocation ends where the array does
        memory = cupy.zeros(4096, "uint8")
    module.get_function(name)((1,), (1,), (memory, np.int64(offset)), shared_mem=64)
    for _ in range(2):
        with pytest.raises(cupy.cuda.runtime.CUDARuntimeError, match=words):
            memory.get()
    del memory  # now, since a cudaFree in a later test could break its capture
    (violation,) = sim.take_violations()
    assert name in violation


@pytest.mark.simulated
def test_a_kernel_cannot_reach_another_device_with_no_peer_access():
    source = """
        import cupy
        with cupy.cuda.Device(1):
            theirs = cupy.empty(8)
        cupy.RawKernel('extern "C" __global__ void f(int* p) { *p = 1; }', "f")(
            (1,), (1,), (cupy.uint64(theirs.data.ptr),)
        )
    """
    assert "no peer access" in script(source, runtime="simulated", races=True).stderr


def test_a_launch_with_too_many_threads_is_refused(cupy, module):
    with pytest.raises(cupy.cuda.driver.CUDADriverError):
        module.get_function("greet")((1,), (2048,), (np.int32(7),))


@pytest.mark.filterwarnings("ignore::pytest.PytestUnraisableExceptionWarning")
def test_a_reduction_that_cannot_be_translated_gives_no_number(sim, cupy, monkeypatch):
    """CuPy 13 swallows the error from loading it."""
    monkeypatch.setenv("CC", "false")
    values = cupy.asarray(NUMBERS)
    reduce = cupy.ReductionKernel("T x", "T y", "x", "a ^ b", "y = a", "0", "never_built")
    with pytest.raises(RuntimeError, match=r"could not be translated|InvalidKernelImage"):
        reduce(values).item()
    assert "could not be translated" in sim.take_violations()[0]


@pytest.mark.simulated
def test_cub_gives_no_number_if_an_app_turns_it_on():
    source = """
        import cupy
        cupy._core.set_routine_accelerators(["cub"])
        print(cupy.asarray([1, 2]).cumsum())
    """
    run = script(source, runtime="simulated", code=1, races=True)
    assert (run.stdout, "no stand-in" in run.stderr) == ("", True)


@pytest.mark.parametrize("expression", ["linalg.inv(square)", "linalg.svd(square)"])
def test_a_library_with_no_stand_in_says_so(sim, cupy, expression):
    names = {"linalg": cupy.linalg, "square": cupy.asarray(np.eye(3))}
    with pytest.raises(NotImplementedError, match="the simulator has no stand-in"):
        eval(expression, names)
