"""An egress policy proxy with secret injection for AI agents. See docs/guides/python.md."""

__version__ = "0.1.0"

_HOMES = {
    "Explanation": "api",
    "GateServer": "api",
    "LoadedPolicy": "api",
    "load_policy": "api",
    "read_log": "api",
    "serve": "api",
    "LoggedRequest": "audit.requests",
    "StartError": "errors",
    "UserError": "errors",
    "Jobs": "job_api",
    "JobStatus": "job_api",
    "StartedJob": "job_api",
    "PolicyError": "policy.loader",
    "CompletedRun": "process",
    "run": "process",
}


def __getattr__(name: str) -> object:
    """Each name's module is imported on first use, so that `import exitgate` costs nothing."""
    from importlib import import_module

    if name == "addon":
        return import_module("exitgate.addon")
    if name not in _HOMES:
        raise AttributeError(f"module 'exitgate' has no attribute {name!r}")
    return getattr(import_module(f"exitgate.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return ["__version__", "addon", *_HOMES]
