"""With this folder on PYTHONPATH, a GPU is only a number given to Ray, and roles use the CPU."""

from planfleet.common import gpus

gpus.working_device = lambda: "cpu"
