"""Stock scripts, stock arguments and Holoscan's C++ operators, on real Holoscan."""

import ctypes
import json

import pytest

from holopool import ConfigError, _core, resources
from holopool._holoscan.gxf.components import Context
from holopool._holoscan.versions import is_older_than
from support.allocators import MB, pool
from support.gxf import Methods
from support.processes import (
    RUNTIMES,
    SCHEDULERS,
    SCRIPTS,
    TESTS,
    holopool,
    private_network,
    python,
    script,
)

from holoscan import resources as stock
from holoscan.core import Application, Arg

CLASSES = ("StreamOrderedAllocator", "RMMAllocator", "BlockMemoryPool", "UnboundedAllocator")
CASES = [("cuda", name) for name in CLASSES] + [("host", name) for name in CLASSES[2:]]


@pytest.mark.parametrize(("runtime", "class_name"), CASES)
@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_an_unmodified_script_gives_the_same_output(
    tmp_path, cuda_runtime, runtime, class_name, scheduler
):
    # The replayer stages device tensors through pinned memory, from the same allocator.
    on_cuda = "host" if class_name == "BlockMemoryPool" else "device"
    replayed = "0" if class_name == "StreamOrderedAllocator" else "20"
    runtime, storage = (cuda_runtime, on_cuda) if runtime == "cuda" else (runtime, "system")
    command = (TESTS / "scripts/stock_app.py", class_name, scheduler, storage, tmp_path)
    plain = python(*command, runtime=runtime, code=3)
    ours = holopool("run", "--json", *command, runtime=runtime, code=3)
    assert [line.split()[-1] for line in plain.stdout.splitlines()] == ["20", replayed]
    assert holopool("run", *command, runtime=runtime, code=3).stdout == plain.stdout
    pools = [pool for pool in json.loads(ours.stdout)["pools"] if not pool["library"]]
    assert [(pool["class"], pool["name"]) for pool in pools] == 2 * [(class_name, "pool")]
    assert [pool["allocations"] >= 20 for pool in pools] == [True, replayed == "20"]


@pytest.mark.parametrize("runtime", RUNTIMES)
def test_second_run_subgraph_and_shares(runtime):
    app = SCRIPTS / "drop_in/second_run_subgraph_and_shares.py"
    kind = "device" if runtime == "simulated" else "system"
    assert python(app, runtime=runtime).stdout.splitlines() == 2 * [
        f"branch_inner {kind} [('branch_ping', 5)]",
        f"shared {kind} [('a', 4), ('b', 4), ('c', 4), ('ping', 3)]",
    ]


def test_the_stock_memory_available_condition_works():
    app = SCRIPTS / "drop_in/stock_memory_available_condition_works.py"
    assert python(app).stdout == "4\n"


def test_two_fragments_on_the_distributed_runtime():
    prefix = private_network()
    if prefix is None:
        pytest.skip("no private network namespace can be made here: it needs unshare and ip")
    lines = python(
        "-m", "holopool.apps.distributed", "--listen-on-every-interface", prefix=prefix
    ).stdout.splitlines()
    assert lines[-3:-1] == ["received 50 frames", "sender: 50 allocations"]
    assert int(lines[-1].split()[1]) >= 50


@pytest.fixture
def app(tmp_path, sim):
    path = tmp_path / "app.yaml"
    path.write_text(
        "pool:\n  device_memory_max_size: 64MB\n  dev_id: 1\n"
        "blocks: {storage_type: 2, block_size: 4096, num_blocks: 3}\n"
        "typo:\n  dev_id: 0\n  device_memory_max_sise: 1MB\n"
        "empty:\nmerged: {<<: {dev_id: 1}, name: other}\n"
    )
    application = Application(["test"])
    application.config(str(path))
    return application


def test_stock_positional_arguments(app):
    made = [
        resources.StreamOrderedAllocator(app, "1MB", "2MB", "3MB", 1, "a"),
        resources.RMMAllocator(app, "1MB", "2MB", "3MB", "4MB", 1, "a"),
        resources.BlockMemoryPool(app, stock.MemoryStorageType.HOST, 1024, 2048, 1, "a"),
    ]
    assert [(each.name, each.dev_id, each.stats().limit // MB) for each in made] == [
        ("a", 1, 2),
        ("a", 1, 6),
        ("a", 1, 2),
    ]
    assert all(issubclass(getattr(resources, name), getattr(stock, name)) for name in CLASSES)
    assert (made[2].memory_kinds, made[2].block_size) == (("pinned",), 1024)
    assert "host_memory_max_size: 4MB" in made[1].description
    made[0].allocate(512, stock.MemoryStorageType.DEVICE)
    assert made[0].pool_size == 512


def test_parameters_through_from_config(app):
    blocks = {key: app.from_config(f"blocks.{key}") for key in app.kwargs("blocks")}
    assert resources.BlockMemoryPool(app, **blocks).stats().limit == 3 * 4096

    allocator = resources.StreamOrderedAllocator(app, device_memory_max_size="32MB")
    share = allocator.share("share")
    allocator.add_arg(app.from_config("pool"))
    assert (share.stats().limit, share.empty(1).dev_id) == (64 * MB, 1)
    with pytest.raises(ConfigError, match="did you mean"):
        allocator.add_arg(app.from_config("typo"))
    with pytest.raises(ConfigError, match="already in use"):
        allocator.add_arg(app.from_config("pool.dev_id"))
    with pytest.raises(ConfigError, match="no such key"):
        resources.RMMAllocator(app, dev_id=app.from_config("pool.missing"))
    assert isinstance(app.from_config("pool.dev_id"), Arg)


def test_a_section_in_a_parameters_position_is_refused(app):
    with pytest.raises(ConfigError, match="max_size stands in the position of device_memory_init"):
        resources.StreamOrderedAllocator(app, app.from_config("pool.device_memory_max_size"))
    with pytest.raises(ConfigError, match="is given a whole section; use from_yaml"):
        resources.StreamOrderedAllocator(app, app.from_config("pool"))
    in_order = [app.from_config(f"blocks.{key}") for key in ("block_size", "num_blocks")]
    assert resources.BlockMemoryPool(app, "system", *in_order).stats().limit == 3 * 4096


@pytest.mark.parametrize(
    ("indent", "words"), [("", "outside section 'pool'"), ("\xa0\xa0", "unusual space")]
)
def test_from_yaml_sees_a_key_that_fell_out_of_its_section(tmp_path, indent, words):
    app, path = Application(["test"]), tmp_path / "app.yaml"
    path.write_text(f"pool:\n{indent}device_memory_max_size: 64MB\n", encoding="utf-8")
    app.config(str(path))
    with pytest.raises(ConfigError, match=f"app.yaml:2: .*{words}"):
        resources.StreamOrderedAllocator.from_yaml(app, "pool")


def test_from_yaml_is_strict(app):
    make = resources.StreamOrderedAllocator.from_yaml
    assert (make(app, "pool").name, make(app, "pool", dev_id=0).dev_id) == ("pool", 0)
    assert (make(app, "empty").dev_id, make(app, "merged").dev_id, make(app, "merged").name) == (
        0,
        1,
        "other",
    )
    assert resources.BlockMemoryPool.from_yaml(app, "blocks").block_size == 4096
    with pytest.raises(ConfigError, match=r"app.yaml:7: .* did you mean 'device_memory_max_size'"):
        make(app, "typo")
    with pytest.raises(ConfigError, match="no section 'pol'; did you mean 'pool'"):
        make(app, "pol")
    with pytest.raises(ConfigError, match="no config file"):
        make(Application(["test"]), "pool")
    with pytest.raises(ConfigError, match="first argument"):
        resources.UnboundedAllocator(None)


def test_advice_finds_the_section_behind_kwargs(app):
    allocator = resources.StreamOrderedAllocator(app, name="other", **app.kwargs("pool"))
    with pytest.raises(MemoryError, match=r"in section 'pool' \(.*app.yaml:2\)"):
        allocator.empty(65 * MB)


def test_the_manager_needs_no_fragment(sim):
    with resources.MemoryManager(max_memory="8MB") as manager:
        buffer = manager.share("script").empty(7 * MB + 1)
        assert manager.stats().holders["script"].buffers == 1
        assert manager.memory_pressure > 0.87
    assert buffer.freed


def free_of(methods):
    """The method that frees a tensor. Until Holoscan 3.10 it ignores the stream that we pass."""
    ending = "free_abiEPv" if is_older_than("3.11") else "free_abiEPvS2_"
    return methods.get(ending, ctypes.c_void_p, ctypes.c_void_p)


def test_the_whole_gxf_interface_is_served(app, sim):
    class Expected(ctypes.Structure):
        _fields_ = (
            ("error", ctypes.c_bool),
            ("message", ctypes.c_char_p),
            ("value", ctypes.c_uint64),
        )

    pointer, size = ctypes.c_void_p, ctypes.c_uint64
    ours, theirs = resources.RMMAllocator(app, "1MB", "2MB"), stock.RMMAllocator(app)
    component = Context.of(app).address_of(ours.gxf_cid)
    methods = Methods(component, like=Context.of(app).make_component(theirs))
    stream, out = sim.stream(), pointer()

    assert (
        methods.get("allocate_async_abiEmPPvP11CUstream_st", size, pointer, pointer)(
            component, 512, ctypes.byref(out), stream.ptr
        )
        == 0
    )
    in_use = methods.get("MemoryStorageTypeE", ctypes.c_int, result=Expected)(component, 1)
    assert (in_use.error, in_use.value) == (False, 512)
    available = methods.get("is_available_abiEm", size)
    assert (available(component, MB), available(component, 2 * MB)) == (0, 1)
    assert (
        methods.get("free_async_abiEPvP11CUstream_st", pointer, pointer)(component, out, stream.ptr)
        == 0
    )

    allocate = methods.get("allocate_abiEmiPPv", size, ctypes.c_int, pointer)
    free = free_of(methods)
    assert [allocate(component, 8, kind, ctypes.byref(out)) for kind in (3, 7, 0)] == [1, 9, 0]
    assert [free(component, out, stream.ptr), free(component, out, None)] == [0, 1]
    assert (ours.stats().frees, methods.get("block_size_abiEv")(component)) == (2, 1)


@pytest.mark.parametrize("allocates_again", [True, False])
def test_a_tensor_that_outlives_its_run_does_not_touch_its_dead_stream(app, sim, allocates_again):
    pointer, ours = ctypes.c_void_p, resources.RMMAllocator(app)
    component = Context.of(app).address_of(ours.gxf_cid)
    methods = Methods(component, like=Context.of(app).make_component(stock.RMMAllocator(app)))
    stream, tensor = sim.stream(), pointer()
    allocate = methods.get("allocate_abiEmiPPv", ctypes.c_uint64, ctypes.c_int, pointer)
    assert allocate(component, 8, 1, ctypes.byref(tensor)) == 0
    handle = stream.ptr

    assert methods.get("12deinitializeEv")(component) == 0
    stream.destroy()
    if allocates_again:
        ours.empty(8)
    assert free_of(methods)(component, tensor, handle) == 0
    assert (sim.take_violations(), ours.stats().in_use) == ([], 0)


def test_an_unknown_layout_is_refused(app):
    class Unknown(resources.UnboundedAllocator):
        def initialize(self):
            super().initialize()
            # As a later Holoscan's component might be: with methods that we do not know.
            clock = stock.ManualClock(app)
            table = ctypes.c_void_p.from_address(Context.of(app).make_component(clock)).value
            self.slot = ctypes.c_void_p.from_address(Context.of(app).address_of(self.gxf_cid))
            originals.append((self.slot, self.slot.value))
            self.slot.value = table

    originals = []
    with pytest.raises(
        ConfigError, match=r"Holoscan \d.*unknown method.*tested with Holoscan 3.8 to 4.6"
    ):
        Unknown(app)
    slot, original = originals.pop()
    slot.value = original

    component = Context.of(app).make_component(stock.UnboundedAllocator(app))
    with pytest.raises(ConfigError, match="lacks the method"):
        _core.take_over_component(component, pool()._heap, True, False)


@pytest.mark.parametrize(
    ("source", "code"), [("import sys; sys.exit(len(sys.argv))", 3), ("1 / 0", 1), ("pass", 0)]
)
def test_run_passes_on_arguments_and_the_exit_code(tmp_path, source, code):
    (tmp_path / "app.py").write_text(f"print('from the app'); {source}")
    result = holopool("run", "--json", tmp_path / "app.py", "--json", "x", code=code)
    assert json.loads(result.stdout) == {"exit_code": code, "pools": []}
    assert "from the app" in result.stderr


def test_a_graph_that_stock_has_room_for_fits_with_a_pool_for_each_source():
    """GXF has room for 1,024 entities."""
    source = """
        from holopool.resources import UnboundedAllocator
        from support.apps import chain, ping, run, sink

        def compose(app):
            app.pools = [UnboundedAllocator(app) for _ in range(400)]
            for n, pool in enumerate(app.pools):
                chain(app, ping(app, pool, 1 + n % 2, name=f"ping{n}"), sink(app, name=f"sink{n}"))

        print([pool.stats().allocations for pool in run(compose).pools] == [1, 2] * 200)
    """
    assert script(source).stdout == "True\n"
