"""The calls that tests make, on the simulated libcudart or on the real one."""

import contextlib
import ctypes
import time

Pointer, Size = ctypes.c_void_p, ctypes.c_size_t
STALL_SECONDS = 5  # a stall on a GPU ends by itself after this, and tests give up on one then too
GLOBAL_CAPTURE, THREAD_LOCAL_CAPTURE = 0, 1


class Stream:
    """Destroyed when it is dropped, as CuPy's streams are."""

    def __init__(self, runtime, handle):
        self._runtime, self.ptr = runtime, handle

    def destroy(self):
        if self.ptr:
            self._runtime.call("cudaStreamDestroy", Pointer(self.ptr))
        self.ptr = 0

    __del__ = destroy


class Graph:
    """What a capture recorded. It is destroyed when it is dropped."""

    def __init__(self, runtime):
        self._runtime, self.handle, self.executable = runtime, Pointer(), Pointer()

    def launch(self, stream):
        if not self.executable:
            executable = ctypes.byref(self.executable)
            self._runtime.call("cudaGraphInstantiate", executable, self.handle, Size(0))
        self._runtime.call("cudaGraphLaunch", self.executable, handle_of(stream))

    def destroy(self):
        if self.executable:
            self._runtime.call("cudaGraphExecDestroy", self.executable)
        if self.handle:
            self._runtime.call("cudaGraphDestroy", self.handle)
        self.handle, self.executable = Pointer(), Pointer()

    __del__ = destroy


def handle_of(stream):
    return Pointer(getattr(stream, "ptr", stream))


class Runtime:
    def __init__(self, library):
        self.library = library

    def call(self, name, *arguments):
        status = getattr(self.library, name)(*arguments)
        if status:
            raise RuntimeError(f"{name} returned {status}")

    def stream(self, blocking=True, device=0):
        handle = Pointer()
        with self.on_device(device):
            self.call("cudaStreamCreateWithFlags", ctypes.byref(handle), 0 if blocking else 1)
        return Stream(self, handle.value)

    def device_memory(self, size):
        address = Pointer()
        self.call("cudaMalloc", ctypes.byref(address), Size(size))
        return address.value

    def device_count(self):
        count = ctypes.c_int()
        self.library.cudaGetDeviceCount(ctypes.byref(count))
        return count.value

    def current_device(self):
        device = ctypes.c_int()
        self.call("cudaGetDevice", ctypes.byref(device))
        return device.value

    @contextlib.contextmanager
    def on_device(self, device):
        previous = self.current_device()
        self.call("cudaSetDevice", device)
        try:
            yield
        finally:
            self.call("cudaSetDevice", previous)

    def device_of(self, address):
        attributes = (ctypes.c_int * 32)()  # its type, then its device
        self.call("cudaPointerGetAttributes", attributes, Pointer(address))
        return attributes[1]

    def device_address(self, address):
        found = Pointer()
        self.call("cudaHostGetDevicePointer", ctypes.byref(found), Pointer(address), 0)
        return found.value

    def fill(self, address, value, size, stream):
        self.call("cudaMemsetAsync", Pointer(address), value, Size(size), handle_of(stream))

    def copy(self, to, source, size, stream):
        self.call("cudaMemcpyAsync", Pointer(to), Pointer(source), Size(size), 4, handle_of(stream))

    def read(self, address, size, stream=0):
        """A copy to pageable memory is over when its call returns."""
        data = ctypes.create_string_buffer(size)
        self.copy(ctypes.addressof(data), address, size, stream)
        return data.raw

    def host_write(self, address, value, size):
        ctypes.memset(address, value, size)

    def runs_dry(self, stream):
        """Gives the stream a moment to finish its work, and says whether it did."""
        for _ in range(40):
            if self.library.cudaStreamQuery(handle_of(stream)) == 0:
                return True
            time.sleep(0.0005)
        return False

    def synchronize(self):
        self.call("cudaDeviceSynchronize")

    @contextlib.contextmanager
    def capture(self, stream, mode=GLOBAL_CAPTURE):
        """Gives the graph, which is whole at the end. Raises then if the capture was broken."""
        graph = Graph(self)
        self.call("cudaStreamBeginCapture", handle_of(stream), mode)
        try:
            yield graph
        finally:
            self.call("cudaStreamEndCapture", handle_of(stream), ctypes.byref(graph.handle))
