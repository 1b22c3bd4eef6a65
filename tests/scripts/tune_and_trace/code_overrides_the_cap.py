import sys

from holopool.resources import StreamOrderedAllocator
from support.apps import make_app

app = make_app(None, config=sys.argv[1])
StreamOrderedAllocator.from_yaml(app, "pool", device_memory_max_size="8MB").empty("1MB")
