"""Every change that holopool makes to another library, with its reason.

Holoscan, CuPy and PyTorch have no hooks for most of what an allocator must know, so we replace some
of their functions. That is easy to lose track of, and the first thing to suspect when an app
misbehaves. So each change is declared here. `holopool doctor` prints this list, and
tests/test_patches.py fails on a change that is not in it.

`HOLOPOOL_WATCH=0` leaves out the optional patches. The others keep memory safe, or are the very
thing that the user asked for.
"""

import functools
import os
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any

from holopool import _core

_IMMUTABLE_TYPE = 1 << 8  # Py_TPFLAGS_IMMUTABLETYPE


def is_watch_on() -> bool:
    return os.environ.get("HOLOPOOL_WATCH", "").strip().lower() not in ("0", "false", "no", "off")


@dataclass(frozen=True)
class Patch:
    library: str
    # Each is `Owner.name` for Python, where the owner is the last part of a module's name or a
    # class's, and `Class::method` or a function's name for C++. A `*` stands for any text.
    targets: str
    when: str
    reason: str
    is_optional: bool = False

    @property
    def is_allowed(self) -> bool:
        return not self.is_optional or is_watch_on()

    def replace(self, owner: Any, name: str, replacement: object) -> None:
        if not self.is_allowed:
            return
        if isinstance(owner, type) and owner.__flags__ & _IMMUTABLE_TYPE:
            _core.set_in_builtin_class(owner, name, replacement)
        else:
            setattr(owner, name, replacement)

    def wrap(self, owner: Any, name: str, around: Callable[..., Any]) -> None:
        """Replace a function by `around(original, ...)`. Versions that lack it are left alone."""
        if (original := getattr(owner, name, None)) is None:
            return

        @functools.wraps(original)
        def wrapper(*arguments: Any, **options: Any) -> Any:
            return around(original, *arguments, **options)

        self.replace(owner, name, wrapper)


_ON_IMPORT = "on import"
_WHOLE_APP = "under run, tune or install"
_IN_A_RUN = "from the first run"
_WITH_A_GPU_POOL = "from the first pool of GPU memory"

GXF_RUNS = Patch(
    "Holoscan 3 and 4",
    "GxfGraphActivate GxfGraphRunAsync GxfGraphWait GxfGraphDeactivate",
    _ON_IMPORT,
    "Sees each run begin and end, to start and stop its pools",
)
RESIDENT_RUNS = Patch(
    "Holoscan 3 and 4",
    "GPUResidentExecutor::run GPUResidentExecutor::run_async",
    _WHOLE_APP,
    "Sees a GPU-resident graph run, to say that it was left alone",
)
FRAGMENTS = Patch(
    "Holoscan 3 and 4",
    "Application.__init__ Fragment.__init__",
    _ON_IMPORT,
    "Lists the fragments, to find the one whose graph GXF is about to run",
)
OUR_ALLOCATORS = Patch(
    "Holoscan 3 and 4",
    "Allocator::*",
    "on each of our allocators, and under run, tune or install on each stock one",
    "Sends C++ operators' requests to the pool, by a virtual table for that object alone",
)
ALLOCATOR_CLASSES = Patch(
    "Holoscan 3 and 4",
    "resources.BlockMemoryPool resources.RMMAllocator resources.StreamOrderedAllocator "
    "resources.UnboundedAllocator",
    _WHOLE_APP,
    "Puts our allocators in the place of the stock ones",
)
POOL_USERS = Patch(
    "Holoscan 3 and 4",
    "*.__init__",
    _WHOLE_APP,
    "In the classes of C++ operators and conditions, sees who is given each pool",
)
TICKS = Patch(
    "Holoscan 3 and 4",
    "GXFWrapper::*",
    "during each run",
    "Sees each operator's ticks, by a virtual table for that operator alone",
    is_optional=True,
)
HOLOSCAN_STREAMS = Patch(
    "Holoscan 3 and 4",
    "CudaObjectHandler::get_cuda_stream CudaObjectHandler::get_cuda_streams "
    "CudaStreamPool::allocate_abi CudaStreamPool::deinitialize",
    _IN_A_RUN,
    "Sees which streams each operator is given, and when they are destroyed",
    is_optional=True,
)
RECEIVED_TENSORS = Patch(
    "Holoscan 3 and 4",
    "PyInputContext.receive Tensor.__dlpack__ Tensor.__cuda_array_interface__",
    _IN_A_RUN,
    "Counts a frame under the operator that received it, and sees which stream reads it. Until "
    "3.10, also makes a DLPack export keep its memory",
    is_optional=True,
)
TENSOR_RELEASES = Patch(
    "Holoscan 3 and 4",
    "PyDLManagedMemoryBuffer*::_M_dispose Tensor::tp_dealloc",
    _IN_A_RUN,
    "Frees a frame from Python when its last receiver drops it, and not later on a thread",
    is_optional=True,
)
SENT_TENSORS = Patch(
    "Holoscan 3 and 4",
    "PyOutputContext.emit PyEntity.add *Transmitter::publish_abi *Receiver::receive_abi",
    "under the sanitizer",
    "Shows the sanitizer what each operator sends, and what one in C++ receives",
    is_optional=True,
)
OPERATORS_OWN_ALLOCATORS = Patch(
    "Holoscan 3 and 4",
    "UnboundedAllocator::allocate_abi UnboundedAllocator::free_abi",
    _WHOLE_APP,
    "Serves the allocator that a C++ operator makes when it is given none",
    is_optional=True,
)
BUDGET_CONDITIONS = Patch(
    "Holoscan 3 and 4",
    "BooleanSchedulingTerm::*",
    "during each run under a budget",
    "Adds a condition to each source, which pauses it while the budget is full",
    is_optional=True,
)
SCHEDULER_TIMEOUT = Patch(
    "Holoscan 3 and 4",
    "stop_on_deadlock_timeout",
    "in a run that has one of our conditions",
    "Sets 200 ms on a threaded scheduler that has none, or a pause could end the run early",
)
COMPUTE_MEASUREMENT = Patch(
    "Holoscan 3 and 4",
    "Operator.__init__",
    _WHOLE_APP,
    "Reads PyTorch's statistics around each Python operator's compute",
    is_optional=True,
)
HOLOSCAN_5_RUNS = Patch(
    "Holoscan 5",
    "holoscan.run holoscan.run_async",
    _ON_IMPORT,
    "Sees each run begin and end, and so turns the wrappers below into ticks",
    is_optional=True,
)
HOLOSCAN_5_OPERATORS = Patch(
    "Holoscan 5",
    "Graph.op *.start *.compute *.stop",
    "on import, and in the class of each Python operator",
    "Sees each tick. A pool must let go of the operator's stream before the run destroys it",
)
HOLOSCAN_5_MESSAGES = Patch(
    "Holoscan 5",
    "OperatorPort.receive OperatorPort.receive_data Sample.data SelectedSample.data "
    "Tensor.__dlpack__ Tensor::tp_dealloc",
    _IN_A_RUN,
    "Counts a frame under the operator that received it",
    is_optional=True,
)
CUPY_STREAMS = Patch(
    "CuPy",
    "Stream.__init__ Stream.__del__ _BaseStream.__enter__ _BaseStream.__exit__ _BaseStream.use "
    "_BaseStream.wait_event _BaseStream.begin_capture _BaseStream.end_capture "
    "runtime.streamCreate* runtime.streamDestroy runtime.streamBeginCapture "
    "runtime.streamEndCapture",
    _ON_IMPORT,
    "Sees streams and captures, so that reuse waits for the former and never breaks the latter",
)
CUPY_COUNTING = Patch(
    "CuPy",
    "cuda.set_allocator memory.set_allocator memory._set_thread_local_allocator Memory::tp_init "
    "Memory::tp_dealloc PooledMemory::tp_dealloc PinnedMemory.__init__ PooledPinnedMemory.__init__",
    _WHOLE_APP,
    "Counts the arrays that ticks make, and what CuPy's pools take from CUDA",
    is_optional=True,
)
CUPY_DEFAULT_POOL = Patch(
    "CuPy",
    "MemoryPool.free_all_blocks MemoryPool.set_limit MemoryPool.*_bytes MemoryPool.n_free_blocks "
    "MemoryHook.__enter__",
    "under a budget or the sanitizer",
    "We then serve the arrays that ticks make, so the default pool's methods must allow for ours",
    is_optional=True,
)
NUMPY_DEFAULT_HANDLER = Patch(
    "NumPy",
    "PyDataMem_DefaultHandler multiarray._set_madvise_hugepage",
    _WHOLE_APP,
    "Counts the arrays of 1 KB or more that ticks make, and serves the large ones",
    is_optional=True,
)
TORCH_STREAMS = Patch(
    "PyTorch",
    "Stream.__init__ Stream.__enter__ Stream.__exit__ cuda._set_stream_by_id cuda.set_stream "
    "accelerator.set_stream CUDAGraph.capture_begin CUDAGraph.capture_end",
    _ON_IMPORT,
    "Sees streams and captures, as for CuPy",
)
CPP_STREAMS = Patch(
    "C++ libraries",
    "cudaStreamCreate* cudaStreamDestroy cudaStreamBeginCapture* cudaStreamEndCapture*",
    _ON_IMPORT,
    "Sees streams and captures, as for CuPy. InferenceOp captures in every frame",
)
CPP_ALLOCATIONS = Patch(
    "C++ libraries",
    "cudaMalloc* cudaHostAlloc cudaFree*",
    _WHOLE_APP,
    "Counts the memory that operators take straight from CUDA",
    is_optional=True,
)
LIBRARY_LOADS = Patch(
    "Python",
    "CDLL.__init__ ExtensionFileLoader.create_module",
    _ON_IMPORT,
    "Patches each C++ library as soon as it is loaded",
)
WORKER_THREADS = Patch(
    "Python",
    "Thread.start ThreadPoolExecutor.submit Queue.put Queue.get gc.callbacks",
    _WITH_A_GPU_POOL,
    "Sees a tick hand work to a thread, so that reuse waits for that thread's streams",
    is_optional=True,
)
STARTUP = Patch(
    "Python",
    "PYTHONPATH sitecustomize sys.meta_path",
    _WHOLE_APP,
    "Imports holopool just before Holoscan, in the app and its children, and then steps aside",
)
PRELOAD = Patch(
    "C++ programs",
    "LD_PRELOAD ASAN_OPTIONS GxfContextCreate register_printf_type",
    _WHOLE_APP,
    "Starts holopool in a program that has Holoscan, and keeps our NumPy from slowing its printf",
)
EXITS = Patch(
    "Python",
    "os._exit sys.excepthook",
    _WHOLE_APP,
    "Sends the results before a bare exit, and prints a config's fault without a traceback",
)

ALL = [each for each in list(globals().values()) if isinstance(each, Patch)]
