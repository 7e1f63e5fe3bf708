"""Every algorithm, by the name that `algorithm=` takes and that its settings go under."""

from planfleet.algorithms.planet.algorithm import PlaNet
from planfleet.algorithms.poca.algorithm import POCA
from planfleet.algorithms.ppo.algorithm import PPO
from planfleet.algorithms.sac.algorithm import SAC
from planfleet.algorithms.tdmpc2.algorithm import TDMPC2
from planfleet.common.protocols import Algorithm

ALGORITHMS: dict[str, type[Algorithm]] = {
    "tdmpc2": TDMPC2,
    "planet": PlaNet,
    "sac": SAC,
    "ppo": PPO,
    "poca": POCA,
}
