"""What reading and writing Minari's data sets have in common."""

from pathlib import Path

from planfleet.common.errors import require_extra

VERSION = 1
"""Of the entry `planfleet`, which we add to a data set's metadata."""
DATA = "data"
"""The subfolder of a data set that holds its files."""


def folder_of(name: str) -> Path:
    """Where Minari keeps the data set with this id."""
    require_extra("data", "A data set", "minari", "h5py")
    from minari.storage.datasets_root_dir import get_dataset_path

    return Path(get_dataset_path(name))
