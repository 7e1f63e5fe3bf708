"""Runs an exported file. It imports only numpy and onnxruntime, so it can be copied to a robot."""

import json
import os
from typing import Any

import numpy as np


class ExportedPolicy:
    """Acts in one environment with a file that `planfleet export` wrote. It needs no torch.

    `ExportedPolicy(path, seed=0, threads=1)` opens one. `about` is the file's metadata, and
    `arrays` holds the latest values of each of its ports.
    """

    def __init__(self, path: str | os.PathLike[str], seed: int = 0, threads: int = 1) -> None:
        import onnxruntime

        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = threads
        options.add_free_dimension_override_by_name("batch", 1)
        self._session = onnxruntime.InferenceSession(path, options, ["CPUExecutionProvider"])
        self.about = json.loads(self._session.get_modelmeta().custom_metadata_map["planfleet"])
        self._binding, self.arrays = self._session.io_binding(), dict[str, np.ndarray]()
        for side, bind in [
            ("inputs", self._binding.bind_ortvalue_input),
            ("outputs", self._binding.bind_ortvalue_output),
        ]:
            for port in self.about[side]:
                array = self.arrays[port["name"]] = np.zeros([1, *port["shape"][1:]], port["dtype"])
                bind(port["name"], onnxruntime.OrtValue.ortvalue_from_numpy(array))
        self._rng = np.random.default_rng(seed)
        self.reset()

    def reset(self) -> None:
        """Call at the start of each episode."""
        self._is_first = True

    def act(self, obs: Any, mask: Any = None) -> np.ndarray:
        """Returns the action for an observation, both in the environment's own units.

        `mask` is flat, and so is a nested action, whose parts are in `arrays`, named such as
        `action.grip`. An observation that is not finite raises `ValueError`, and changes nothing.
        """
        for port in self.about["inputs"]:
            array = self.arrays[port["name"]]
            match port["role"]:
                case "observation":
                    value = obs
                    for key in port["place"]:
                        value = value[key]
                case "mask":
                    value = mask
                case "is_first":
                    value = self._is_first
                case "noise":
                    value = self._rng.standard_normal(array.shape[1:], np.float32)
                case "state":
                    value = self.arrays[port["next"]][0]
            value = np.asarray(value)
            if value.shape != array.shape[1:]:
                raise ValueError(f"{port['name']} needs {array.shape[1:]}, not {value.shape}.")
            array[0] = value
            if port["role"] == "observation" and not np.isfinite(array).all():
                raise ValueError(f"{port['name']} is not finite.")
        self._session.run_with_iobinding(self._binding)
        self._is_first = False
        return self.arrays["action"][0].copy()
