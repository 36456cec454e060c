import math

import pytest

from support.launches import sweeps_command, write
from sweeps.errors import SweepError
from sweeps.slurm.job_options import JobSize, for_head, seconds_in, size_of, words_of


@pytest.mark.parametrize(
    ("text", "seconds"),
    {
        "90": 5400,
        "1:30": 90,
        "1:02:03": 3723,
        "2-1": 176400,
        "1-0:30": 88200,
        "1-1:1:1": 90061,
        "4h": None,
    }.items(),
)
def test_times_are_read_as_slurm_reads_them(text, seconds):
    assert seconds_in(text) == seconds


@pytest.mark.parametrize(
    ("text", "size"),
    [
        ("--time=1:00:00 --gpus=a100:2 --cpus-per-task=8 --mem=16G", (3600, 8, 2, 16 << 30)),
        ("-t 5 -c4 -n 2 --gres=tmp:10,gpu:a100:3 --mem-per-cpu 100", (300, 8, 3, 800 << 20)),
        ("-t5 --time 0:30 --gres gpu --cpus-per-gpu=4 --constraint 'a|b' --exclusive", (60, 0, 1, 0)),
        ("--time=UNLIMITED --cpus-per-t=2 --gpus-per-node=4 --mem-per-gpu=1G -N1", (math.inf, 2, 4, 4 << 30)),
    ],
)
def test_a_jobs_size_comes_from_its_options(text, size):
    assert size_of(words_of("--slurm", text)) == JobSize(*size)


@pytest.mark.parametrize(
    ("text", "error"),
    [
        ("--gpus=1", "needs a --time"),
        ("--time=4h", "no time of Slurm's"),
        ("--time", "expected one argument"),
        ("--time=5 'open", "no closing quotation"),
        ("--time=5 job.sh", "'job.sh' is no option"),
        ("--time=5 ; rm x", "';' is no option"),
        ("--time=5 --nodes=2", "each job has one node"),
        ("--time=5 -a 1-4", "leave out --array"),
        ("--time=5 --wrap=true", "leave out --wrap"),
        ("--time=5 -W", "leave out --wait"),
    ],
)
def test_options_that_cannot_work_are_refused(text, error):
    with pytest.raises(SweepError, match=error):
        size_of(words_of("--slurm", text))


def test_the_head_takes_the_account_and_the_partition_but_no_gpu():
    worker = words_of("--slurm", "-A lab -p gpu --qos=long -t 60 --gpus=1 --mem=64G")
    assert for_head(worker, []) == ["--account=lab", "--partition=gpu", "--qos=long", "--cpus-per-task=2"]
    assert for_head(worker, ["-p", "cpu", "-c1"]) == ["--account=lab", "-p", "cpu", "-c1"]


@pytest.mark.parametrize(
    ("options", "error"),
    [
        (["--max-jobs=2"], "go with --slurm"),
        (["--slurm=--time=5", "--gpus=1"], "goes inside the quotes"),
        (["--slurm=--time=5", "--max-jobs=0"], "a whole number from 1"),
    ],
)
def test_the_launchs_own_options_are_checked(tmp_path, options, error):
    write(tmp_path, {"spec.yaml": "stages: {work: {command: 'true'}}"})
    done = sweeps_command("launch", "spec.yaml", *options, cwd=tmp_path)
    assert done.returncode == 2 and error in done.stderr and not (tmp_path / "results").exists()
