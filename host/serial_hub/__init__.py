"""Share serial ports, local or behind Wi-Fi bridges, among agents, people and tools."""

# The stdio relay imports this package on every start, so the client loads on first use.
# __init__.pyi gives its names their types.
import importlib

__version__ = "0.4.2"
__all__ = [
    "AsyncHub",
    "AsyncPort",
    "Hub",
    "HubError",
    "Port",
    "Received",
    "connect",
    "connect_async",
    "open",
    "open_async",
]


def __getattr__(name: str) -> object:
    if name == "errors":
        return importlib.import_module("serial_hub.errors")
    if name not in __all__:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module("serial_hub.client"), name)


def __dir__() -> list[str]:
    return [*globals(), *__all__]
