"""Runs `true` that many times on that many cores, under a HyperQueue of its own."""

import sys

from hyperqueue import Job, LocalCluster
from hyperqueue.cluster import WorkerConfig

with LocalCluster(worker_config=WorkerConfig(cores=int(sys.argv[2]))) as cluster:
    client, job = cluster.client(), Job()
    for seed in range(int(sys.argv[1])):
        job.program(["true", str(seed)])
    client.wait_for_jobs([client.submit(job)])
