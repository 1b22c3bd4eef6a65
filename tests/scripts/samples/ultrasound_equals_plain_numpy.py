import pathlib
import sys

import numpy as np

from holopool.apps.ultrasound import UltrasoundApp

app = UltrasoundApp(pathlib.Path(sys.argv[1]))
app.run()
np.savez(sys.argv[2], areas=app.report.areas, mask=app.report.last_mask, backend=app.pool.backend)
