import scipy.linalg  # noqa: F401  (loads the BLAS libraries)
from hypothesis import settings
from threadpoolctl import threadpool_limits

settings.register_profile("seeded", derandomize=True, deadline=None, max_examples=30, database=None)
settings.load_profile("seeded")

# With `--numprocesses`, each core has a process of its own.
threadpool_limits(1)
