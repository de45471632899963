"""The embedded Ray must stay on this machine. Requests go to a stub, so a failure does too."""

import json
import os
import socketserver
import subprocess
import sys
import threading
from ipaddress import ip_address

import pytest

# Training needs no Ray. `ray.put` then starts it implicitly.
IN_PROCESS = """
import sys, psutil, ray, torch, combatrl
from combatrl.algorithms import BatchedPPO, BatchedPPOConfig

connections = []
sys.addaudithook(lambda event, args: event == "socket.connect" and connections.append(args[1]))

def check_isolation(address):
    assert not (ray.is_initialized() or psutil.Process().children())
    assert not (connections or psutil.Process().net_connections("inet")), connections
    assert address == "127.0.0.1", address

torch.version.cuda = None  # As in a CPU build, for which RLlib seeds differently.
config = {"train_batch_size_per_learner": 256, "minibatch_size": 256, "seed": 0}
config |= {"num_envs_per_env_runner": 16, "evaluation_interval": 1, "evaluation_duration": 1}
experiment = {"run": "BatchedPPO", "env": "combatrl/Combat-v0", "stop": {"training_iteration": 1}}
run = combatrl.run_experiment(experiment | {"config": config})
check_isolation(run.metrics["node_ip"][0])
BatchedPPO.from_checkpoint(str(run.checkpoint.resolve()))
check_isolation(BatchedPPOConfig.from_dict(config).build_algo().train()["node_ip"])
assert "torch._dynamo" not in sys.modules
config = {"num_env_runners": 0, "train_batch_size_per_learner": 128, "num_epochs": 1}
run = combatrl.run_experiment(experiment | {"run": "PPO", "config": config})
check_isolation(run.metrics["node_ip"][0])
ray.put(0)
report = {"own_address": ray.util.get_node_ip_address()}
"""
# Ray is imported first, as users do, and started by building the Algorithm.
EMBEDDED = """
import ray
from combatrl.algorithms import BatchedPPOConfig

config = BatchedPPOConfig().env_runners(num_env_runners=1, num_envs_per_env_runner=64)
config.learners(num_learners=1, num_cpus_per_learner=0)
algorithm = config.training(train_batch_size_per_learner=2048).build_algo()
report = {"own_address": algorithm.train()["node_ip"]}
"""
# The trial's own process fits only the head, so the other node gets one of the two runners.
CLUSTER = """
import json, os, shutil, subprocess, sys, time, ray
from pathlib import Path
from combatrl.ray_support.start import _restrict_to_loopback, start_local_cluster, start_ray

cluster = start_local_cluster(1, num_cpus=3)
with _restrict_to_loopback():
    second = cluster.add_node(num_cpus=1)
os.chdir("driver")
arguments = ["train", "files/f.yaml", "--out", "run", "--ray-address", cluster.address, "--json"]
command = subprocess.Popen([sys.executable, "-m", "combatrl", *arguments], stdout=subprocess.PIPE)

def wait_until(condition):
    while not condition():
        assert command.poll() is None
        time.sleep(0.01)

wait_until(Path("run/run.json").exists)
shutil.rmtree("files")
rows = Path("run/trial_0/result.json")
wait_until(lambda: rows.exists() and len(rows.read_text().splitlines()) >= 5)
cluster.remove_node(second, allow_graceful=False)
result = json.loads(command.communicate()[0])
start_ray(cluster.address)
report = {"own_address": ray.util.get_node_ip_address(), "status": command.returncode, **result}
"""
REPORT_SOCKETS = """
import json, psutil, requests
ray.get(ray.remote(num_cpus=0)(lambda: requests.get("http://canary.invalid/").status_code).remote())
processes = [psutil.Process(), *psutil.Process().children(recursive=True)]
alive = [process for process in processes if process.status() != psutil.STATUS_ZOMBIE]
sockets = [socket for process in alive for socket in process.net_connections("inet")]
print(json.dumps({
    "listening": [socket.laddr.ip for socket in sockets if not socket.raddr],
    "peers": [socket.raddr.ip for socket in sockets if socket.raddr] + [report["own_address"]],
    **report,
}))
"""
EXPERIMENT = """
x:
  run: BatchedPPO
  env: combatrl/Harvest-v0
  stop: {training_iteration: 40}
  config:
    env_config: {env_file: env.yaml}
    num_env_runners: 2
    num_cpus_for_main_process: 2
    num_envs_per_env_runner: 32
    train_batch_size_per_learner: 2048
"""


@pytest.fixture
def proxy():
    class Recorder(socketserver.StreamRequestHandler):
        def handle(self):
            self.server.requests.append(self.rfile.readline().decode().split()[1])
            self.wfile.write(b"HTTP/1.0 404 Not Found\r\n\r\n")

    with socketserver.ThreadingTCPServer(("127.0.0.1", 0), Recorder) as server:
        server.requests = []
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield server
        server.shutdown()


def is_loopback(text):
    address = ip_address(text)
    return (getattr(address, "ipv4_mapped", None) or address).is_loopback


def run_and_check_isolation(program, proxy, tmp_path):
    home = tmp_path / "home"
    home.mkdir()
    url = f"http://127.0.0.1:{proxy.server_address[1]}"
    environment = {
        **{
            name: value
            for name, value in os.environ.items()
            if not name.startswith("RAY_") and "proxy" not in name.lower()
        },
        **{"HOME": str(home), "http_proxy": url, "https_proxy": url, "no_proxy": "127.0.0.1"},
        "RAY_worker_niceness": os.environ["RAY_worker_niceness"],  # noqa: SIM112
    }
    completed = subprocess.run(
        [sys.executable, "-c", program + REPORT_SOCKETS],
        env=environment,
        capture_output=True,
        text=True,
        timeout=300,
    )
    assert completed.returncode == 0, completed.stderr
    # Ray may print after it, as when it notices a lost node.
    (report,) = (line for line in completed.stdout.splitlines() if line.startswith('{"listening"'))
    sockets = json.loads(report)

    assert len(sockets["listening"]) >= 3
    assert [ip for ip in sockets["listening"] + sockets["peers"] if not is_loopback(ip)] == []
    assert proxy.requests == ["http://canary.invalid/"]
    assert "external connectivity" not in completed.stderr
    assert not (home / ".ray").exists()
    return sockets


def test_no_ray_starts_without_remote_workers_and_an_implicit_start_is_private(proxy, tmp_path):
    run_and_check_isolation(IN_PROCESS, proxy, tmp_path)


def test_embedded_ray_listens_on_loopback_and_makes_no_request(proxy, tmp_path):
    run_and_check_isolation(EMBEDDED, proxy, tmp_path)


def test_cluster_run_needs_no_remote_files_and_survives_node_failure(proxy, tmp_path):
    files = tmp_path / "driver" / "files"
    files.mkdir(parents=True)
    (files / "f.yaml").write_text(EXPERIMENT)
    (files / "env.yaml").write_text("{env_id: combatrl/Harvest-v0, map: mine.txt, num_agents: 2}")
    (files / "mine.txt").write_text("PAP\nAAA\n...")
    result = run_and_check_isolation(CLUSTER, proxy, tmp_path)
    assert (result["status"], result["iterations"]) == (0, 40)
    lines = (tmp_path / "driver/run/trial_0/result.json").read_text().splitlines()
    rows = list(map(json.loads, lines))
    assert [row["training_iteration"] for row in rows] == list(range(1, 41))
    batches = [row["env_runners"]["num_env_steps_sampled"] for row in rows]
    assert (batches[0], batches[-1], set(batches)) == (2048, 1024, {2048, 1024})
    assert result["env_steps"] == sum(batches)
