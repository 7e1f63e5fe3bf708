"""Every algorithm, by the name that `algorithm=` takes and that its settings go under."""

from planfleet.algorithms.planet.config import PlaNet
from planfleet.algorithms.ppo.config import PPO
from planfleet.algorithms.sac.config import SAC
from planfleet.algorithms.tdmpc2.config import TDMPC2
from planfleet.common.protocols import Algorithm

ALGORITHMS: dict[str, type[Algorithm]] = {
    "tdmpc2": TDMPC2,
    "planet": PlaNet,
    "sac": SAC,
    "ppo": PPO,
}
