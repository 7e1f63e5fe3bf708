"""Fused kernels for a CPU, which a C++ compiler builds in about a second."""
