"""A real S3 server on loopback: SeaweedFS, with made-up keys."""

import contextlib
import json
import shutil
import socket
import subprocess

import pytest
from pyarrow import fs

from support.processes import eventually

KEY, SECRET = "MADEUPKEY", "made-up-0123456789-secret"
VARIABLES = {"AWS_ACCESS_KEY_ID": KEY, "AWS_SECRET_ACCESS_KEY": SECRET, "AWS_EC2_METADATA_DISABLED": "true"}
_PARTS = ("s3", "master", "volume", "filer")


class S3Server:
    def __init__(self, folder):
        if not shutil.which("weed"):
            pytest.skip("needs SeaweedFS")
        with contextlib.ExitStack() as held:
            ports = [
                held.enter_context(socket.create_server(("127.0.0.1", 0))).getsockname()[1] for _ in range(8)
            ]
        identity = {
            "name": "test",
            "credentials": [{"accessKey": KEY, "secretKey": SECRET}],
            "actions": ["Admin"],
        }
        (folder / "keys.json").write_text(json.dumps({"identities": [identity]}))
        self._folder, self._endpoint = folder, f"127.0.0.1:{ports[0]}"
        self._command = [
            "weed",
            "server",
            "-s3",
            "-dir=.",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-s3.config=keys.json",
        ]
        self._command += [
            "-master.telemetry=false",
            "-s3.port.iceberg=0",
            "-master.volumeSizeLimitMB=64",
            "-volume.max=50",
        ]
        self._command += [
            f"-{name}={port}"
            for name, port in zip(
                (f"{part}.port{end}" for end in ("", ".grpc") for part in _PARTS), ports, strict=True
            )
        ]

    def url(self, path):
        return f"s3://bucket/{path}?endpoint_override={self._endpoint}&scheme=http&region=us-east-1"

    def __enter__(self):
        with open(self._folder / "log", "ab") as log:
            self.process = subprocess.Popen(self._command, cwd=self._folder, stdout=log, stderr=log)
        eventually(self._takes_objects)
        return self

    def _takes_objects(self):
        with contextlib.suppress(OSError):
            client = fs.S3FileSystem(
                access_key=KEY,
                secret_key=SECRET,
                region="us-east-1",
                scheme="http",
                endpoint_override=self._endpoint,
                allow_bucket_creation=True,
            )
            client.create_dir("bucket")
            with client.open_output_stream("bucket/probe") as stream:
                stream.write(b"here")
            return True

    def __exit__(self, *_):
        self.process.kill()
        self.process.wait()
