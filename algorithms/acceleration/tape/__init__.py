"""For a CPU, what a CUDA graph is for a GPU.

`lowering` turns a recording into the few kinds of node in `program`, `passes` and `recomputing`
remove work from them, `fusion` groups them into kernels, `codegen` writes those in C++, and `tape`
replays them.
"""
