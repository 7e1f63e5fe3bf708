"""From a recording to fewer and larger steps, for a tape and for a CUDA graph alike.

`lowering` turns a recording into the few kinds of node in `program`, `passes` and `recomputing`
remove work from them, `fusion` groups them into kernels, and `codegen` writes those in C++.
"""


class BuildError(Exception):
    """Kernels could not be built. Its message is one line."""
