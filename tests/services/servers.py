"""A real S3 server and a real Ray cluster, on loopback and with nothing reported to anyone."""

import importlib.util
import json
import shutil
import socket
import subprocess
import sys
from contextlib import ExitStack, suppress
from pathlib import Path

from pyarrow import fs

from tests.job.processes import wait_until

ROOT = Path(__file__).parents[2]
ACCESS_KEY, SECRET_KEY = "test-access-key", "test-secret-key"
QUIET = {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_CONFIG_FILE": "/dev/null",
    "AWS_SHARED_CREDENTIALS_FILE": "/dev/null",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
}


def install_ray():
    if importlib.util.find_spec("ray") is None:
        subprocess.run([sys.executable, "-m", "pip", "install", "ray"], check=True)
        importlib.invalidate_caches()


def _weed():
    environment = ROOT / ".venv-seaweedfs"
    program = Path(shutil.which("weed") or environment / "bin/weed")
    if not program.exists():
        create = ["micromamba", "create", "-y", "-p", environment, "-c", "conda-forge", "seaweedfs"]
        subprocess.run(create, check=True)
    return program


def _free_ports(count):
    with ExitStack() as held:
        listeners = [
            held.enter_context(socket.create_server(("127.0.0.1", 0))) for _ in range(count)
        ]
        return [listener.getsockname()[1] for listener in listeners]


class S3Server:
    """SeaweedFS with one bucket, `bucket`."""

    def __init__(self, folder):
        self._folder = Path(folder)
        services = ("master", "volume", "filer", "s3")
        names = [f"{service}.port{kind}" for service in services for kind in ("", ".grpc")]
        self._ports = dict(zip(names, _free_ports(len(names)), strict=True))
        endpoint = f"http://127.0.0.1:{self._ports['s3.port']}"
        self.variables = QUIET | {
            "AWS_ENDPOINT_URL": endpoint,
            "AWS_ENDPOINT_URL_S3": endpoint,
            "AWS_ACCESS_KEY_ID": ACCESS_KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET_KEY,
            "AWS_REGION": "us-east-1",
        }
        keys = [{"accessKey": ACCESS_KEY, "secretKey": SECRET_KEY}]
        user = {"name": "test", "credentials": keys, "actions": ["Admin", "Read", "Write", "List"]}
        (self._folder / "users.json").write_text(json.dumps({"identities": [user]}))

    def start(self):
        """`variables` must be in the environment by now."""
        options = self._ports | {
            "dir": ".",
            "ip": "127.0.0.1",
            "ip.bind": "127.0.0.1",
            "master.telemetry": "false",
            "master.volumeSizeLimitMB": 256,
            "volume.max": 100,
            "s3": "true",
            "s3.config": "users.json",
            "s3.port.iceberg": 0,
        }
        with (self._folder / "log").open("a") as log:
            self._process = subprocess.Popen(
                [_weed(), "server", *(f"-{name}={value}" for name, value in options.items())],
                cwd=self._folder,
                stdout=log,
                stderr=log,
            )
        self.files = fs.S3FileSystem(
            endpoint_override=self.variables["AWS_ENDPOINT_URL"],
            allow_bucket_creation=True,
            allow_delayed_open=True,
        )
        wait_until(self._takes_writes)

    def stop(self):
        self._process.kill()
        self._process.wait()

    def put(self, key, data):
        with self.files.open_output_stream(key, compression=None) as stream:
            stream.write(data)

    def _takes_writes(self):
        assert self._process.poll() is None, (self._folder / "log").read_text()
        with suppress(OSError):
            socket.create_connection(("127.0.0.1", self._ports["s3.port"])).close()
            self.files.create_dir("bucket")
            self.put("bucket/probe", bytes(10_000))
            return True
        return False
