"""Where work runs: on which backend, on which threads, and on which GPU."""

from tensorzip.backend.choice import BACKENDS, NEVER, THRESHOLDS, Job, check, distrust, is_for_gpu, run

__all__ = ["BACKENDS", "NEVER", "THRESHOLDS", "Job", "check", "distrust", "is_for_gpu", "run"]
