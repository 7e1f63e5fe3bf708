"""A recording as one CUDA graph.

`steps` compiles it, with kernels that `kernels` frames and `nvrtc` builds. `schedule` shares the
steps out among streams, and `graph` captures them.
"""
