"""Work on the device: streams, graphs and threads.

Stages order their work as Holoscan's manual has it. A message either names its stream, or was made
ready on the legacy stream, and a receiver waits for both.
"""

from concurrent.futures import ThreadPoolExecutor

import cupy
import numpy as np

from support.native_calls import native_calls
from twins.parts.stage import note, words_of

from holoscan.resources import CudaStreamPool


def follow(stream, other):
    if stream.ptr != other.ptr:
        stream.wait_event(other.record())


class UsesCuda:
    def stream_for_tick(self, op_input, op_output, context):
        return cupy.cuda.Stream.null

    def handle(self, messages, op_input, op_output, context):
        with self.stream_for_tick(op_input, op_output, context) as stream:
            follow(stream, cupy.cuda.Stream.null)
            for port in self.senders:
                for handle in filter(None, op_input.receive_cuda_streams(port)):
                    follow(stream, cupy.cuda.ExternalStream(handle))
            super().handle(messages, op_input, op_output, context)

    def as_array(self, tensor):
        if not hasattr(tensor, "__cuda_array_interface__"):
            return self.xp.asarray(np.asarray(tensor))
        array = tensor if isinstance(tensor, cupy.ndarray) else self.from_tensor(tensor)
        return array.get() if self.xp is np else array

    def from_tensor(self, tensor):
        return cupy.from_dlpack(tensor)


class OnDevice(UsesCuda):
    xp = cupy

    def show(self, arrays):
        super().show([each.get() for each in arrays])


class ReadsByArrayInterface:
    def from_tensor(self, tensor):
        return cupy.asarray(tensor)


class HoloscansStream:
    def stream_for_tick(self, op_input, op_output, context):
        if self.senders:
            handle, *_ = [op_input.receive_cuda_stream(port) for port in self.senders]
        else:
            handle = context.allocate_cuda_stream("work")
            if self.sends:
                op_output.set_cuda_stream(handle, "out")
        return cupy.cuda.ExternalStream(handle)


class NonBlockingHoloscansStream(HoloscansStream):
    def __init__(self, parent, *arguments, name):
        pool = CudaStreamPool(parent, stream_flags=1, name=f"{name}_streams")
        super().__init__(parent, *arguments, pool, name=name)


class PrivateStream:
    non_blocking = False

    def start(self):
        super().start()
        self.stream = cupy.cuda.Stream(non_blocking=self.non_blocking)

    def stream_for_tick(self, op_input, op_output, context):
        return self.stream

    def finish(self):
        super().finish()
        if self.sends:
            follow(cupy.cuda.Stream.null, cupy.cuda.get_current_stream())


class NonBlockingStream(PrivateStream):
    non_blocking = True


class StreamPerFrame(NonBlockingStream):
    def stream_for_tick(self, op_input, op_output, context):
        """Each follows the last, since what a stage keeps is read again in later ticks."""
        earlier, self.stream = self.stream, cupy.cuda.Stream(non_blocking=True)
        follow(self.stream, earlier)
        if not self.sends:
            # CuPy caches arrays by their stream's handle, which another stage might be given next.
            # A sink's work is not ordered before the legacy stream's, so it keeps its handles.
            self.old_streams.append(earlier)
        return self.stream

    def start(self):
        super().start()
        self.old_streams = []


class Synchronises:
    def finish(self):
        super().finish()
        cupy.cuda.get_current_stream().synchronize()


class HoldsInputsUntilRead:
    """CuPy's pool would reuse an input while this stage's stream still reads it."""

    def start(self):
        super().start()
        self.being_read = []

    def process(self, frames):
        result = super().process(frames)
        self.release_inputs()
        self.being_read = [frames]
        return result

    def finish(self):
        self.read = cupy.cuda.get_current_stream().record()
        super().finish()

    def release_inputs(self):
        if self.being_read:
            self.read.synchronize()
        self.being_read = []

    def stop(self):
        self.release_inputs()
        super().stop()


class ReadsLate:
    """A sink that only queues copies, and so lets go of its inputs while its stream lags."""

    def start(self):
        super().start()
        self.queued = []

    def show(self, arrays):
        copies = [words_of(each)[:512] + np.uint64(1) for each in arrays]
        note(self.name, self.number, [])
        self.queued.append((self.number, copies, cupy.cuda.get_current_stream().record()))

    def stop(self):
        for number, copies, done in self.queued:
            done.synchronize()
            note(self.name, number, [each.get() for each in copies])
        self.queued = []
        super().stop()


class ReadsLateByHandle(ReadsLate):
    """It copies a C++ operator's frame on a stream that it never makes current."""

    def __init__(self, *arguments, **options):
        self.reading_stream = self.new_reading_stream()
        super().__init__(*arguments, **options)

    def new_reading_stream(self):
        return cupy.cuda.Stream(non_blocking=True)

    def show(self, arrays):
        copy = cupy.empty(min(arrays[0].nbytes, 4096), "uint8")
        self.queue_copy(copy, arrays[0], cupy.cuda.get_current_stream().record())
        note(self.name, self.number, [])

    def queue_copy(self, copy, frame, is_ready):
        runtime, stream = cupy.cuda.runtime, self.reading_stream
        stream.wait_event(is_ready)
        ends = copy.data.ptr, frame.data.ptr
        runtime.memcpyAsync(*ends, copy.nbytes, runtime.memcpyDefault, stream.ptr)
        self.queued.append((self.number, [copy], stream.record()))


class ReadsLateOnACppStream(ReadsLateByHandle):
    def new_reading_stream(self):
        return cupy.cuda.ExternalStream(native_calls().make("non_blocking_stream"))


class ReadsLateOnAWorker(ReadsLateByHandle):
    """A thread takes the tensor itself, on a stream of that thread's own."""

    def from_tensor(self, tensor):
        self.tensor = tensor
        return super().from_tensor(tensor)

    def queue_copy(self, copy, frame, is_ready):
        def work(tensor):
            with cupy.cuda.Stream(non_blocking=True) as self.reading_stream:
                ReadsLateByHandle.queue_copy(self, copy, cupy.from_dlpack(tensor), is_ready)

        with ThreadPoolExecutor(1) as worker:
            worker.submit(work, vars(self).pop("tensor")).result()


class Captured:
    """Squares part of each frame with a CUDA graph, whose temporary is dropped as it is captured.

    The temporary goes back to CuPy's cache for the graph's own stream, where nothing else takes it.
    """

    def capture(self):
        if not hasattr(self, "graph"):
            self.graph_stream = cupy.cuda.Stream(non_blocking=True)
            self.operand = cupy.zeros(min(3 * self.rows, 2**17), "uint64")
            self.operand += self.operand * self.operand  # so that its kernels are loaded
        follow(self.graph_stream, cupy.cuda.get_current_stream())
        follow(self.graph_stream, cupy.cuda.Stream.null)
        self.graph_stream.synchronize()
        with self.graph_stream:
            self.graph_stream.begin_capture()
            temporary = cupy.empty(2**20, "uint64")[: self.operand.size]
            self.operand += cupy.multiply(self.operand, self.operand, out=temporary)
            del temporary
            self.graph = self.graph_stream.end_capture()

    def process(self, frames):
        for frame in frames[:1]:
            count = min(self.operand.size, words_of(frame).size)
            self.operand[:count] = words_of(frame)[:count]
        self.graph.launch()
        return super().process([*frames, self.operand])


class CapturesAtStart(Captured):
    def start(self):
        super().start()
        self.capture()


class CapturesInCompose(Captured):
    def __init__(self, *arguments, **options):
        self.capture()
        super().__init__(*arguments, **options)


class CapturesEachFrame(Captured):
    def process(self, frames):
        self.capture()
        return super().process(frames)


class WorksOnAThread:
    def start(self):
        super().start()
        self.worker = ThreadPoolExecutor(1)

    def process(self, frames):
        work = super().process
        if not self.is_the_workers_turn():
            return work(frames)
        if self.xp is np:
            return self.worker.submit(work, frames).result()

        def on_the_ticks_stream(stream):
            with stream:
                return work(frames)

        return self.worker.submit(on_the_ticks_stream, self.xp.cuda.get_current_stream()).result()

    def is_the_workers_turn(self):
        return True

    def stop(self):
        self.worker.shutdown()
        super().stop()


class TakesTurnsWithAThread(WorksOnAThread):
    def is_the_workers_turn(self):
        return self.number % 2
