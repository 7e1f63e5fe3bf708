"""Builds kernels with NVRTC, which comes with torch, and launches them through the driver."""

import ctypes
import functools
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_char_p, c_int64, c_size_t, c_void_p

import torch

from planfleet.algorithms.acceleration.compiler import BuildError
from planfleet.algorithms.acceleration.cuda import kernels
from planfleet.common.machine import cpu_count

# Not --use_fast_math, whose tanh and log are far less exact.
_FLAGS = ["--std=c++17", "--ftz=true", "--prec-div=false", "--prec-sqrt=false"]
_MOST_THREADS = 8
_functions: dict[tuple[int, str], c_void_p] = {}


def build(texts: Iterable[str]) -> None:
    """For the current device, unless this process has."""
    device = torch.cuda.current_device()
    new = [text for text in dict.fromkeys(texts) if (device, text) not in _functions]
    threads = min(cpu_count(), _MOST_THREADS)
    shares = [new[start::threads] for start in range(min(threads, len(new)))]
    files = [kernels.source(share) for share in shares]
    architecture = "sm_{}{}".format(*torch.cuda.get_device_capability())
    with ThreadPoolExecutor(threads) as pool:
        binaries = list(pool.map(lambda file: compiled(file[0], architecture), files))
    for share, (_, names), binary in zip(shares, files, binaries, strict=True):
        _drive("cuModuleLoadData", byref(module := c_void_p()), binary)
        for text, name in zip(share, names, strict=True):
            _drive("cuModuleGetFunction", byref(function := c_void_p()), module, name.encode())
            _functions[device, text] = function


def run(launch: kernels.Launch, addresses: Sequence[int]) -> None:
    """On the current stream."""
    values = [c_int64(value) for value in (launch.rows, *addresses)]
    arguments = (c_void_p * len(values))(*map(ctypes.addressof, values))
    function = _functions[torch.cuda.current_device(), launch.text]
    sizes = (launch.blocks, 1, 1, launch.threads, 1, 1, 0)
    stream = c_void_p(torch.cuda.current_stream().cuda_stream)
    _drive("cuLaunchKernel", function, *sizes, stream, arguments, None)


def compiled(source: str, architecture: str) -> bytes:
    nvrtc = _library(f"libnvrtc.so.{str(torch.version.cuda).partition('.')[0]}")
    flags = [flag.encode() for flag in (*_FLAGS, f"--gpu-architecture={architecture}")]
    nvrtc.nvrtcCreateProgram(byref(program := c_void_p()), source.encode(), None, 0, None, None)

    def output(kind: str) -> bytes:
        nvrtc[f"nvrtcGet{kind}Size"](program, byref(size := c_size_t()))
        nvrtc[f"nvrtcGet{kind}"](program, buffer := ctypes.create_string_buffer(size.value))
        return buffer.raw

    try:
        if status := nvrtc.nvrtcCompileProgram(
            program, len(flags), (c_char_p * len(flags))(*flags)
        ):
            lines = output("ProgramLog").decode(errors="replace").splitlines()
            errors = (line for line in lines if "error" in line)
            raise BuildError(next(errors, f"NVRTC ended with status {status}."))
        return output("CUBIN")
    finally:
        nvrtc.nvrtcDestroyProgram(byref(program))


def _drive(name: str, *arguments: object) -> None:
    if status := _library("libcuda.so.1")[name](*arguments):
        raise BuildError(f"{name} ended with CUDA's error {status}.")


@functools.cache
def _library(name: str) -> ctypes.CDLL:
    try:
        return ctypes.CDLL(name)
    except OSError as error:
        raise BuildError(str(error)) from None
