import subprocess
import sys
import urllib.error
import urllib.request
from urllib.parse import urlencode

import pytest


class Served:
    """`sweeps ui`, as a process of its own."""

    def __init__(self, *arguments):
        command = [sys.executable, "-m", "sweeps", "ui", "--no-browser", "--port=0", *map(str, arguments)]
        self.process = subprocess.Popen(command, stdout=subprocess.PIPE, text=True)
        self.address = self.process.stdout.readline().strip()
        self.origin, _, self.token = self.address.partition("/?token=")

    def get(self, route, headers=None, method="GET", **query):
        """Returns the status, the headers and the body."""
        url = f"{self.origin}{route}?{urlencode({'token': self.token} | query)}"
        try:
            answer = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                urllib.request.Request(url, headers=headers or {}, method=method)
            )
        except urllib.error.HTTPError as refusal:
            answer = refusal
        with answer:
            return answer.status, answer.headers, answer.read()

    def end(self):
        self.process.terminate()
        self.process.wait()
        self.process.stdout.close()


@pytest.fixture
def serve():
    servers = []
    yield lambda *arguments: servers.append(Served(*arguments)) or servers[-1]
    for server in servers:
        server.end()
