"""An encoder from `make_encoder`, in the form that the world model's own has."""

from torch import Tensor, nn
from torch.nn import functional

from planfleet.algorithms.networks.activations import simnorm
from planfleet.common.errors import InputError
from planfleet.common.protocols import Tensors
from planfleet.common.specs import TaskSpec


class OwnEncoder(nn.Module):
    """Gives a user's module one batch dimension, and makes a latent of its output."""

    def __init__(self, module: nn.Module, spec: TaskSpec, width: int) -> None:
        super().__init__()
        if not isinstance(module, nn.Module):
            raise InputError(f"make_encoder gave {type(module).__name__}, not a torch.nn.Module.")
        self.own, self._width = module, width
        self._shapes = {name: (spec.frame_stack, *part.shape) for name, part in spec.obs.items()}

    def forward(self, obs: Tensors) -> Tensor:
        flat = {name: obs[name].reshape(-1, *shape) for name, shape in self._shapes.items()}
        name, shape = next(iter(self._shapes.items()))
        features, wanted = self.own(flat), (flat[name].shape[0], self._width)
        if features.shape != wanted:
            raise InputError(
                f"The encoder gave shape {tuple(features.shape)}, where [batch, latent_width] is "
                f"{wanted}."
            )
        latent = simnorm(functional.layer_norm(features, (self._width,)))
        return latent.reshape(*obs[name].shape[: -len(shape)], self._width)
