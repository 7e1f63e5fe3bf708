"""The runtime in which each role is a Ray actor."""

import logging
import warnings

# In a notebook, importing Ray asks twice for widgets that a run never shows.
logging.getLogger("ray.widgets.util").setLevel(logging.WARNING)
with warnings.catch_warnings():
    warnings.filterwarnings("ignore", "IProgress not found")
    import ray  # noqa: F401
