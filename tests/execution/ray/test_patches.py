"""What patches.py changes in Ray. When one of these fails, Ray has moved it: mend the patch before raising the pin."""

import os
import re
import subprocess
import sys
import threading
from pathlib import Path

import pytest

import kiteray
from kiteray.execution.ray.patches import ray

SOURCE = Path(ray.__file__).parent


@pytest.mark.parametrize(
    ("file", "use"),
    [
        ("_private/node.py", "self.start_api_server("),
        ("_private/services.py", "ray_constants.ENABLE_RAY_CLUSTER"),
        ("_private/node.py", "ray_constants.NUM_REDIS_GET_RETRIES"),
        ("_private/worker.py", "if ray_constants.RAY_ENABLE_UV_RUN_RUNTIME_ENV:"),
        ("_private/auto_init_hook.py", "if enable_auto_connect and not ray.is_initialized():"),
        ("serve/_private/replica.py", "add_port_to_grpc_server("),
        ("_private/ray_constants.py", "ENABLE_RAY_CLUSTERS_ENV_VAR,"),
        ("_private/ray_constants.py", "RAY_DISABLE_FAILURE_SIGNAL_HANDLER = "),
        ("_private/worker.py", "target=listen_error_messages"),
        ("dashboard/modules/dashboard_sdk.py", "self._upload_package_if_needed("),
        ("dashboard/modules/dashboard_sdk.py", "def _package_exists("),
        ("_private/authentication/authentication_token_setup.py", 'Path.home() / ".ray" / "auth_token"'),
        ("__init__.py", '"thirdparty_files"'),
    ],
)
def test_ray_still_reads_what_is_patched(file, use):
    assert use in (SOURCE / file).read_text(encoding="utf-8")


def test_no_other_module_reaches_into_ray():
    package = Path(kiteray.__file__).parent
    private = re.compile(r"\bray\.[\w.]*_private")
    assert [file.name for file in package.rglob("*.py") if private.search(file.read_text("utf-8"))] == ["patches.py"]


@pytest.mark.parametrize(("thread", "starts"), [("kiteray", 0), ("kiteray-ray_0", 0), ("the caller's", 1)])
def test_ray_never_starts_by_itself_on_our_threads(thread, starts, monkeypatch):
    calls = []

    def stub():
        calls.append("init")
        raise InterruptedError

    def put():
        with pytest.raises((InterruptedError, ray.exceptions.RaySystemError)):
            ray.put(1)
        calls.append("refused")

    monkeypatch.setattr(ray, "init", stub)
    assert not ray.is_initialized()
    worker = threading.Thread(target=put, name=thread)
    worker.start()
    worker.join()
    assert calls == ["init"] * starts + ["refused"]


@pytest.mark.slow
def test_rays_first_start_prints_nothing_and_has_a_private_token(tmp_path):
    code = "from kiteray.execution.ray.runtime import connected\nwith connected(None): pass"
    ran = subprocess.run([sys.executable, "-c", code], capture_output=True, env=os.environ | {"HOME": str(tmp_path)})
    [token] = (tmp_path / ".ray").iterdir()
    assert (ran.returncode, ran.stdout, ran.stderr) == (0, b"", b"")
    assert (len(token.read_text()), token.stat().st_mode & 0o777) == (64, 0o600)
