"""Gives each row of a kernel its threads, and frames its code as a CUDA function."""

from collections.abc import Collection, Sequence
from pathlib import Path
from typing import NamedTuple

from planfleet.algorithms.acceleration.compiler import codegen
from planfleet.algorithms.acceleration.compiler.fusion import Access, Kernel

_WARP, _USUAL_BLOCK, _LARGEST_BLOCK = 32, 128, 1024
_VALUES_PER_LANE = 4
_ROWS_ACROSS = 8
"""So many floats are the least that a GPU reads at a time."""


class Launch(NamedTuple):
    """A CUDA kernel's source, with its grid and its arguments."""

    text: str
    """Its function, in which `NAME` stands for a name. The arguments are `rows` and `pointers`."""
    blocks: int
    threads: int
    rows: int
    pointers: list[Access]


def launch(kernel: Kernel, code: codegen.Code) -> Launch:
    is_across = _lies_across(kernel)
    least_rows = _ROWS_ACROSS if is_across else 1
    longest = 1 << (max(statement.width for statement in kernel.statements) - 1).bit_length()
    lanes = min(max(longest // _VALUES_PER_LANE, _WARP), longest, _LARGEST_BLOCK // least_rows)
    rows = max(_USUAL_BLOCK // lanes, least_rows)

    names = [f"p{number}" for number in range(len(code.pointers))]
    types = (codegen.C_TYPES[access.dtype] for access in code.pointers)
    parameters = ", ".join(["Size rows", *map("{}* __restrict__ {}".format, types, names)])
    lines = [
        f"struct Of_NAME : Row<{lanes}, {rows}, {int(is_across)}> {{",
        *(f"INLINE void run({parameters}) {{", "enter(rows);", *code.row, "}};"),
        f'extern "C" __global__ void __launch_bounds__({lanes * rows}) NAME({parameters}) {{',
        f"Of_NAME().run({', '.join(['rows', *names])});",
        "}",
    ]
    return Launch(
        "\n".join(lines), -(-kernel.rows // rows), lanes * rows, kernel.rows, code.pointers
    )


def source(texts: Collection[str]) -> tuple[str, Sequence[str]]:
    """A file with those functions, and their names."""
    names = [f"kernel_{number}" for number in range(len(texts))]
    functions = (text.replace("NAME", name) for text, name in zip(texts, names, strict=True))
    header = Path(__file__).with_name("rows.cuh").read_text()
    return "\n".join([header, "namespace planfleet {", *functions, "}"]), names


def _lies_across(kernel: Kernel) -> bool:
    """As when columns are summed."""
    if any(statement.node.group > 1 for statement in kernel.statements):
        return False
    along = [access for access in (*kernel.reads, *kernel.writes) if access.step]
    across = [own for own in along if own.step > 1 and own.rows and own.rows[-1][1] == 1]
    return 2 * len(across) > len(along)
