"""Connects to a Ray cluster, or starts one that contacts no other machine."""

import os
import socket
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from importlib.util import find_spec
from typing import Any
from unittest import mock
from urllib.parse import urlsplit

import psutil

_QUIET: dict[str, Any] = {"logging_level": "error", "log_to_driver": False}
_SECONDS_TO_CONNECT = 10
# Ray's object store holds only the model and the list of files.
_OBJECT_STORE_BYTES = 1 << 28
_LOCAL_ENVIRONMENT = {
    # Despite its name it works on Linux too: Ray binds to loopback, and does not probe a public
    # address to learn its own.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}


@contextmanager
def connected(address: str) -> Iterator[None]:
    """Connects for the length of the block. A program that is connected already stays so."""
    if find_spec("ray") is None:
        raise ImportError("--ray needs Ray: pip install ray")
    import ray

    if ray.is_initialized():
        yield
        return
    with local_cluster() if address == "local" else _join(address):
        yield


@contextmanager
def local_cluster(cores: int | None = None) -> Iterator[str]:
    """Starts a cluster that listens on loopback only, and yields its address."""
    import ray

    with ExitStack() as patches:
        patches.enter_context(mock.patch.dict(os.environ, _LOCAL_ENVIRONMENT))
        try:
            # Ray has already read these from the environment. The second would install packages.
            for constant in ("ENABLE_RAY_CLUSTER", "RAY_ENABLE_UV_RUN_RUNTIME_ENV"):
                patches.enter_context(mock.patch(f"ray._private.ray_constants.{constant}", False))
            # Even with the dashboard and usage statistics off, this server asks three clouds'
            # metadata addresses where it runs, and no option stops that. Nothing here needs it.
            patches.enter_context(mock.patch("ray._private.node.Node.start_api_server"))
        except (AttributeError, ImportError) as error:
            raise ImportError(
                f"--ray local cannot keep Ray {ray.__version__} from contacting other hosts "
                f"({error}); start a cluster yourself, and give its address"
            ) from error
        with ray.init(
            "local",
            num_cpus=cores,
            resources={"TPU": 0},  # Ray would ask a cloud's metadata address about a TPU
            include_dashboard=False,
            object_store_memory=_OBJECT_STORE_BYTES,
            **_QUIET,
        ) as context:
            yield context.address_info["gcs_address"]


def _join(address: str) -> Any:
    import ray

    if address != "auto":
        # Ray itself goes on trying a wrong address for minutes.
        try:
            parts = urlsplit(address if "://" in address else f"//{address}")
            if not (parts.hostname and parts.port):
                raise ValueError
            socket.create_connection((parts.hostname, parts.port), _SECONDS_TO_CONNECT).close()
        except ValueError:
            raise ValueError(f"--ray takes HOST:PORT, auto or local, not {address!r}") from None
        except OSError as error:
            raise ConnectionError(f"no Ray cluster answers at {address} ({error})") from None
        if not parts.scheme and not _is_a_node():
            raise ConnectionError(
                f"--ray {address} must run on a node of that cluster; this machine can become one "
                f"that does no labelling with: ray start --address {address} --num-cpus 0 "
                "--num-gpus 0"
            )
    try:
        return ray.init(address, **_QUIET)
    except (RuntimeError, ray.exceptions.RayError) as error:  # such as a wrong version or token
        raise ConnectionError(f"cannot join the Ray cluster at {address}: {error}") from error


def _is_a_node() -> bool:
    """Ray itself looks for a node's main process for a minute, and then does not name the cause."""
    names = (process.info["name"] for process in psutil.process_iter(["name"]))
    return any(name in ("raylet", "raylet.exe") for name in names)
