"""A node that is a built-in device. It keeps its state while it is unplugged."""

from serial_hub.lab.config import LabConfig, NodeConfig
from serial_hub.lab.device import DeviceRunner
from serial_hub.lab.modbus import ModbusServer
from serial_hub.lab.models import MODELS
from serial_hub.lab.node import BUFFER_BYTES, Node
from serial_hub.lab.trace import Trace
from serial_hub.lab.wire import Wire


class DeviceNode(Node):
    _runner: DeviceRunner

    def __init__(self, lab: LabConfig, config: NodeConfig, wire: Wire, trace: Trace) -> None:
        super().__init__(lab, config, wire, trace)
        assert config.device
        self._device = ModbusServer(config.unit) if config.unit else MODELS[config.device]()

    async def _plug(self) -> None:
        self._runner = DeviceRunner(self._device, self._say)
        self._show_controls()

    def _unplug(self) -> None:
        self._runner.stop()

    def _say(self, data: bytes) -> None:
        if self._unsent < BUFFER_BYTES:
            self.send(data)
        else:
            self._record_loss(len(data), "it says more than the line can carry")

    def _deliver(self, data: bytes) -> None:
        self._runner.receive(data)

    def _show_break(self) -> None:
        self._deliver_arrived()
        self._runner.receive_break()

    def _show_controls(self) -> None:
        self._runner.set_lines(self._far_controls.dtr, self._far_controls.rts)
