"""A calibrated model as a stand-in for the device, against which `verify` holds a board's results."""

from collections.abc import Collection, Sequence

from tidlcheck.frames.frame import Frame
from tidlcheck.quantization.simulator import Simulator


class CalibratedDevice:
    """It is a `verification.prediction.SimulatedDevice`."""

    def __init__(self, simulator: Simulator, calibration: Sequence[Frame]) -> None:
        self._network = simulator.calibrate(simulator.run_in_float(calibration))
        self._types = simulator.program.types
        self._inputs = simulator.graph.inputs
        self.bits = simulator.scheme.bits
        caveats = (*simulator.caveats, *self._network.caveats)
        self.doubts = [caveat.message for caveat in caveats if caveat.prevents_a_pass]

    def run(self, frame: Frame, names: Collection[str]) -> Frame:
        inputs = {name: frame[name].astype(self._types[name].dtype) for name in self._inputs}
        outputs, traced = self._network.trace(inputs, names)
        tensors = traced | outputs
        return {name: tensors[name] for name in names if name in tensors}
