"""A real Ray cluster on loopback. Run as a script, it hosts the nodes and adds one for each line of input."""

import json
import os
import subprocess
import sys
from contextlib import suppress
from pathlib import Path

import psutil
from huggingface_hub import constants

from samples import free_ports

QUICK_TO_NOTICE_A_DEATH = {
    "health_check_period_ms": 500,
    "health_check_failure_threshold": 2,
    "health_check_timeout_ms": 20_000,
}
TOKEN_FILE = Path.home() / ".ray/auth_token"
HIDE = 'mount -t tmpfs tmpfs "$0" && exec "$@"'
UNSHARE = ["unshare", "--mount", *([] if os.geteuid() == 0 else ["--map-root-user"])]


class Nodes:
    """A head without CPUs. No node can see what is in `hidden`."""

    def __init__(self, hidden, home, **environment):
        # With a cluster file in its home, Ray's dashboard does not ask the clouds' metadata addresses.
        (home / "ray_bootstrap_config.yaml").write_text("{}")
        environment |= {
            "HOME": str(home),
            "HF_HOME": constants.HF_HOME,
            "RAY_AUTH_TOKEN_PATH": str(TOKEN_FILE),
            "RAY_USAGE_STATS_REPORT_URL": f"http://127.0.0.1:{free_ports(1)[0]}",  # it reports that they are off
            "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_worker_niceness": "0",  # or the other test process starves them
            "RAY_SERVE_PROXY_READY_CHECK_TIMEOUT_S": "60",
            "PATH": f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}",
        }
        command = [*UNSHARE, "sh", "-c", HIDE, hidden, sys.executable, __file__]
        pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
        self.host = psutil.Popen(command, text=True, bufsize=1, env=os.environ | environment, cwd="/", **pipes)
        self.address, self.dashboard = self._reply()

    def add(self, **resources):
        """The new node's raylet."""
        print(json.dumps(resources), file=self.host.stdin)
        return psutil.Process(self._reply())

    def workers(self, *titles, on=None):
        found = []
        for process in (on or self.host).children(recursive=True):
            with suppress(psutil.Error):
                found += [process] * " ".join(process.cmdline()).startswith(titles)
        return found

    def close(self):
        kill(self.host)

    def _reply(self):
        return json.loads(next(line for line in self.host.stdout if line.startswith("reply")).removeprefix("reply"))


def ray_token():
    return {"Authorization": f"Bearer {TOKEN_FILE.read_text().strip()}"}


def pending_demand(address):
    """The requests for resources that an autoscaler would see."""
    from ray.autoscaler.v2.sdk import get_cluster_status

    return get_cluster_status(address).resource_demands.ray_task_actor_demand


def kill(*parents):
    for process in [member for parent in parents for member in (parent, *parent.children(recursive=True))]:
        with suppress(psutil.NoSuchProcess):
            process.kill()


def host():
    from ray.cluster_utils import Cluster

    small = {"object_store_memory": 200 << 20}
    dashboard_port, agent_port = free_ports(2)
    head = {
        "num_cpus": 0,
        "include_dashboard": True,
        "dashboard_port": dashboard_port,
        "dashboard_agent_listen_port": agent_port,
    }
    cluster = Cluster(initialize_head=True, head_node_args=head | small | {"_system_config": QUICK_TO_NOTICE_A_DEATH})
    print("reply", json.dumps([cluster.address, f"http://127.0.0.1:{dashboard_port}"]), flush=True)
    for line in sys.stdin:
        node = cluster.add_node(dashboard_agent_listen_port=0, **small, **json.loads(line))
        print("reply", node.all_processes["raylet"][0].process.pid, flush=True)


if __name__ == "__main__":
    host()
