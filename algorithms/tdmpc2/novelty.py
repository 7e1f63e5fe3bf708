"""The heads that predict a stream of novelty, apart from the task's reward."""

from torch import Tensor, nn

from planfleet.algorithms.networks.bins import AdaptiveBins, Bins, SymlogBins
from planfleet.algorithms.networks.layers import MLP, Ensemble
from planfleet.algorithms.tdmpc2.config import TDMPC2Config
from planfleet.common.specs import StreamSpec


class Novelty(nn.Module):
    """A reward head and two Q heads, each on a latent and an action, with bins of their own."""

    def __init__(self, config: TDMPC2Config, inputs: int, stream: StreamSpec) -> None:
        super().__init__()
        assert stream.discount is not None
        self.stream, self.discount = stream, stream.discount
        widths = [inputs, config.hidden_width, config.hidden_width, config.bins]
        self.reward, self.q = MLP(widths), Ensemble(widths, 2)
        bins = AdaptiveBins if config.adaptive_bins else SymlogBins
        self.reward_bins: Bins = bins()
        self.value_bins: Bins = bins()

    def value(self, z: Tensor, action: Tensor) -> Tensor:
        return self.value_bins.decode(self.q(z, action)).mean(0)

    def of_plan(self, latents: list[Tensor], actions: list[Tensor]) -> Tensor:
        """The rewards of all those steps but the last, and then its value."""
        total = self.value(latents[-1], actions[-1])
        for z, action in zip(reversed(latents[:-1]), reversed(actions[:-1]), strict=True):
            total = self.reward_bins.decode(self.reward(z, action)) + self.discount * total
        return total
