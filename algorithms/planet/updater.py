"""One PlaNet update: the whole model, then the target value."""

import copy
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from planfleet.algorithms import streams
from planfleet.algorithms.acceleration.capture import captured_update
from planfleet.algorithms.optimizing import ClippedAdam, soft_update
from planfleet.algorithms.planet.config import PlaNetConfig
from planfleet.algorithms.planet.losses import model_loss
from planfleet.algorithms.planet.model import WorldModel
from planfleet.algorithms.saving import SavedUpdater
from planfleet.common import peers
from planfleet.common.protocols import Batch, Compute, Tensors
from planfleet.common.specs import TaskSpec


class PlaNetUpdater(SavedUpdater):
    """PlaNet's `Updater`, which trains the whole model with one loss."""

    model: WorldModel

    def __init__(self, config: PlaNetConfig, spec: TaskSpec, compute: Compute, seed: int) -> None:
        self._config, self._dithered = config, list(config.reduced_images(spec))
        super().__init__(compute, seed)
        with torch.device(compute.device):
            self.model = WorldModel(config, spec)
        self.model.initialize(self._generator)
        self.target_value = copy.deepcopy(self.model.value)
        networks = nn.ModuleDict({"model": self.model})
        if self.target_value is not None:
            networks["target_value"] = self.target_value.requires_grad_(False)
        self._novelty_values = [copy.deepcopy(own.value) for own in self.model.novelty]
        for own, target in zip(self.model.novelty, self._novelty_values, strict=True):
            if target is not None:
                networks[f"target_value_of_{own.stream.name}"] = target.requires_grad_(False)
        heads = [self.model.value, *(own.value for own in self.model.novelty)]
        pairs = zip([self.target_value, *self._novelty_values], heads, strict=True)
        self._targets = [(target, head) for target, head in pairs if target and head]
        self._terminates = False
        groups = [(dict(self.model.named_parameters()), config.lr)]
        self._adam = ClippedAdam(groups, eps=1e-4, max_norm=config.max_grad_norm)
        self._saved = [("networks", networks), ("adam", self._adam)]
        self._update = captured_update(self._draw_and_update, compute)

    def update(self, batch: Batch) -> Tensors:
        self._terminates |= batch.task_terminates  # A head that came trained stays in training.
        return self._update(batch._replace(task_terminates=self._terminates))

    def _draw_and_update(self, batch: Batch) -> Tensors:
        steps, windows = batch.reward.shape
        draw: dict[str, Any] = {"generator": self._generator, "device": batch.reward.device}
        normal, uniform = partial(torch.randn, **draw), partial(torch.rand, **draw)
        noise = peers.drawn(normal, (steps + 1, windows, self._config.state_width))
        dither = {name: peers.drawn(uniform, batch.obs[name].shape) for name in self._dithered}
        return self.update_with(batch, noise, dither)

    def update_with(self, batch: Batch, noise: Tensor, dither: Tensors) -> Tensors:
        """The update that the given noise determines."""
        config, model, target = self._config, self.model, self.target_value
        batch = streams.of_task(batch, model.task_streams)
        model.task_terminates.fill_(batch.task_terminates)
        model.decoder.note(batch.obs)
        loss, metrics = model_loss(
            model, target, batch, noise, dither, config, self._novelty_values
        )
        metrics["loss/model"] = loss.detach()
        metrics["learner/model_grad_norm"] = self._adam.minimize(loss)
        for follower, head in self._targets:
            soft_update(follower, head, config.tau)
        return metrics

    def load_weights(self, weights: Tensors) -> None:
        super().load_weights(weights)
        for follower, head in self._targets:
            follower.load_state_dict(head.state_dict())
        self._terminates = bool(self.model.task_terminates)

    def load_state(self, state: Tensors) -> None:
        super().load_state(state)
        self._terminates = bool(self.model.task_terminates)
