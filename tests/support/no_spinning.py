"""Makes idle threads sleep. Tests run side by side, and one that spins takes another's core.

The libraries read these variables when they are loaded, so this is imported before NumPy.
"""

import os

os.environ.update(OMP_WAIT_POLICY="PASSIVE", OPENBLAS_THREAD_TIMEOUT="4")
