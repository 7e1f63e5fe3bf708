"""Reads the checkpoints that the authors' code writes, in all of its layouts."""

import re
import warnings
from pathlib import Path
from typing import Any

import torch
from torch import Tensor

from planfleet.algorithms.tdmpc2.config import TDMPC2Config
from planfleet.algorithms.tdmpc2.model import TARGET_Q, WorldModel
from planfleet.common.errors import InputError, Mismatch
from planfleet.common.protocols import Tensors
from planfleet.common.specs import TaskSpec
from planfleet.common.tensors import copy_into

_PARTS = {
    "_encoder.state.": "encoder.",
    "_dynamics.": "dynamics.",
    "_reward.": "reward.",
    "_termination.": "termination.",
    "_pi.": "policy.",
    "_task_emb.weight": "tasks.embeddings",
    "_Qs.params.": "q.",
    "_target_Qs_params.": TARGET_Q,
    "_target_Qs.params.": TARGET_Q,
    **{f"_encoder.rgb.{2 * i + 2}.": f"encoder.images.0.layers.{i}." for i in range(4)},
}
_NUMBERED = ("weight", "bias", "norm.weight", "norm.bias")
"""The released models number each Q tensor as 4 × its layer + its place here."""
_FLAT = re.compile(r"(_encoder\.state|_dynamics|_reward|_pi)\.((?:0\.)?\d+)\.(weight|bias)")
_IGNORED = re.compile(r"_detach_Qs_params\..*|.*\.__(batch_size|device)|log_std_(min|dif)")


class Checkpoint:
    """A file that the TD-MPC2 authors' code saved, read as our settings and weights."""

    def __init__(self, path: Path) -> None:
        self._path, self._theirs = path, _read(path)
        self._masks = self._theirs.pop("_action_masks", None)
        is_flat = "_dynamics.0.0.weight" in self._theirs
        self._their_names = {
            _our_name(_by_layer(name) if is_flat else name): name for name in self._theirs
        }

    @property
    def tasks(self) -> int:
        """How many it was trained on."""
        return self._shape("tasks.embeddings", 2)[0] if "_task_emb.weight" in self._theirs else 1

    def settings(self) -> dict[str, Any]:
        """The sizes that the shapes imply, over the published preset that they are nearest to."""
        heads, bins, _ = self._shape("q.2.weight", 3)
        sizes = {
            "latent_width": self._shape("dynamics.2.weight", 2)[0],
            "hidden_width": self._shape("dynamics.0.weight", 2)[0],
            "q_heads": heads,
            "bins": bins,
        }
        if self.tasks > 1:
            sizes["embedding_width"] = self._shape("tasks.embeddings", 2)[1]
        sees = "pixels" if "_encoder.rgb.2.weight" in self._theirs else "state"
        if sees == "state":
            sizes["encoder_width"] = self._shape("encoder.0.weight", 2)[0]
            layers = [n for n in self._their_names if re.fullmatch(r"encoder\.\d+\.weight", n)]
            sizes["encoder_depth"] = len(layers)
        found = {f"tdmpc2.{key}": size for key, size in sizes.items()}
        published = [name for name in TDMPC2Config.presets if name[0].isdigit()]
        preset = max(
            published, key=lambda name: len(found.items() & TDMPC2Config.presets[name].items())
        )
        return {"preset": preset, "env.obs": sees, **found}

    def weights(self, config: TDMPC2Config, spec: TaskSpec) -> Tensors:
        """Raises `Mismatch`, with the file's own name for the tensor."""
        self._check_masks(spec)
        model = WorldModel(config, spec)
        model.initialize(torch.Generator().manual_seed(0))
        weights = model.state_dict()
        target = model.q.state_dict(prefix=TARGET_Q)
        if target.keys() & self._their_names.keys():
            weights |= {name: tensor.clone() for name, tensor in target.items()}
        terminates = "termination.0.weight" in self._their_names
        weights["task_terminates"].fill_(terminates)
        absent = ("task_terminates",) if terminates else ("task_terminates", "termination.")
        needed = {name: own for name, own in weights.items() if not name.startswith(absent)}
        copy_into({self._their_names.get(n, n): own for n, own in needed.items()}, self._theirs)
        return weights

    def _check_masks(self, spec: TaskSpec) -> None:
        """Only newer files have them. They are all that can show tasks in the wrong order."""
        if self._masks is not None and self._masks.dim() == 2:
            counts = self._masks.sum(1).tolist()
            for (name, own), count in zip(spec.tasks.items(), counts, strict=False):
                if own.action.width != count:
                    raise Mismatch(
                        f"the task in the place of {name} has {count:.0f} actions, "
                        f"not {own.action.width}"
                    )

    def _shape(self, name: str, dimensions: int) -> torch.Size:
        tensor = self._theirs.get(self._their_names.get(name, ""))
        if tensor is None or tensor.dim() != dimensions:
            raise InputError(f"{self._path} is not a TD-MPC2 checkpoint: nothing in it is {name}.")
        return tensor.shape


def _read(path: Path) -> Tensors:
    try:
        with path.open("rb") as file, warnings.catch_warnings(action="ignore"):
            content = _load(file, path)
    except OSError as error:
        raise InputError(f"Cannot read {path}: {error.strerror}.") from None
    state = content.get("model", content) if isinstance(content, dict) else None
    if not isinstance(state, dict):
        raise InputError(f"{path} is not a TD-MPC2 checkpoint: it holds no model.")
    tensors = {str(name): t for name, t in state.items() if not _IGNORED.fullmatch(str(name))}
    for name, tensor in tensors.items():
        if not isinstance(tensor, Tensor) or tensor.is_meta or tensor.layout != torch.strided:
            raise InputError(f"{path} is not a TD-MPC2 checkpoint: its {name} is no tensor.")
        if not tensor.isfinite().all():
            raise InputError(f"{path} is damaged: its {name} is not finite.")
    return {name: tensor.detach() for name, tensor in tensors.items()}


def _load(file: Any, path: Path) -> Any:
    try:
        return torch.load(file, map_location="cpu", weights_only=True)
    except Exception as error:  # Its readers raise all kinds, and advise turning the guard off.
        code = re.search(r"GLOBAL (\S+)", str(error))
        if code:
            raise InputError(f"{path} is refused: loading it would run {code[1]}.") from None
        raise InputError(f"{path} is cut short, damaged, or not from torch.save.") from None


def _by_layer(name: str) -> str:
    """Some released files count a layer's Linear, LayerNorm and activation one by one."""
    if not (found := _FLAT.fullmatch(name)):
        return name
    part, places, leaf = found.groups()
    if (part, places) == ("_dynamics", "1"):  # Its last norm follows the others as a whole.
        return f"{part}.2.ln.{leaf}"
    layer, place = divmod(int(places.rpartition(".")[2]) - (part == "_encoder.state"), 3)
    return f"{part}.{layer}.{'ln.' * place}{leaf}"


def _our_name(theirs: str) -> str:
    for prefix, ours in _PARTS.items():
        if theirs.startswith(prefix):
            rest = theirs.removeprefix(prefix).replace(".ln.", ".norm.")
            if rest.isdecimal():
                layer, place = divmod(int(rest), len(_NUMBERED))
                rest = f"{layer}.{_NUMBERED[place]}"
            return ours + rest
    return theirs
