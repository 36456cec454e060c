"""A forked stage against the same stage in a fresh interpreter."""

import gzip
import os
import zipfile

import pytest

from support.launches import write

STAGE = """
    import atexit, csv, ctypes, gzip, logging, multiprocessing, os, random, tempfile, threading, time
    import weakref, zipfile
    from concurrent.futures import ThreadPoolExecutor
    import numpy, torch, sweeps
    import profile  # the project's, though torch has loaded the standard library's

    FOLDER = sweeps.current().dir
    AT_IMPORT = {"flavour": os.environ["FLAVOUR"], "threads": torch.get_num_threads(), "cwd": os.getcwd()}
    UNSEEDED = {
        "generator": numpy.random.default_rng().random(),
        "numpy": numpy.random.rand(),
        "torch": torch.rand(1, dtype=torch.float64).item(),
        "random": random.random(),
    }
    TABLE = csv.writer(open(FOLDER / "table.csv", "w"))
    atexit.register((FOLDER / "atexit").write_text, "ran")
    weakref.finalize(numpy, (FOLDER / "finalizer").write_text, "ran")

    def square(x):
        return x * x

    def late(name):
        time.sleep(0.2)
        (FOLDER / name).write_text("ran")

    def work():
        global ARCHIVE, PACKED, POOL, SCRATCH
        SCRATCH = tempfile.TemporaryDirectory(dir=FOLDER, prefix="scratch")
        inherited = (hasattr(numpy, "touched"), torch.get_default_dtype() == torch.float64, "TOUCHED" in os.environ)
        TABLE.writerow([1, 2])
        ARCHIVE = zipfile.ZipFile(FOLDER / "archive.zip", "w")
        ARCHIVE.writestr("inner", "zipped")
        PACKED = gzip.open(FOLDER / "packed.gz", "wt")
        PACKED.write("packed")
        numpy.kept = open(FOLDER / "held", "w")
        numpy.kept.write("by a library")
        logging.basicConfig(filename=FOLDER / "logged", format="%(message)s")
        logging.warning("logged")
        ctypes.CDLL(None).printf(b"from C")
        threading.Thread(target=late, args=["thread"]).start()
        POOL = ThreadPoolExecutor()
        POOL.submit(late, "pool")
        squares = {}
        for method in ("fork", "spawn"):
            with multiprocessing.get_context(method).Pool(1) as pool:
                squares[method] = sum(pool.map(square, range(4)))
        multiprocessing.get_context("fork").Process(target=late, args=["process"]).start()
        loaded = sum(batch.sum() for batch in torch.utils.data.DataLoader(range(10), batch_size=3, num_workers=2))
        torch.manual_seed(1), numpy.random.seed(1), random.seed(1)
        seeded = [torch.rand(1).item(), numpy.random.rand(), random.random()]
        numpy.touched, os.environ["TOUCHED"] = True, "1"
        torch.set_default_dtype(torch.float64)
        same = {**AT_IMPORT, **squares, "loaded": loaded, "seeded": seeded, "profile": profile.OWNER}
        return {"same": {**same, "inherited": any(inherited)}, "unseeded": UNSEEDED}
"""


@pytest.mark.slow
def test_a_fork_begins_and_ends_as_a_fresh_interpreter_does(launch, tmp_path):
    write(tmp_path, {"stage.py": STAGE, "profile.py": "OWNER = 'project'\nPurpose = None"})
    done = launch("""
        grid:
          start: {cases: {fork: {preload: [numpy, torch]}, again: {preload: [numpy, torch]}, fresh: {preload: []}}}
        max_parallel: 1
        stages:
          work: {call: "stage:work", preload: "{preload}", env: {FLAVOUR: mint}}
    """)
    assert done.code == 0
    runs, stages = done.results.runs, done.results.stages
    assert stages.baseline_rss_bytes[0] > 5 * stages.baseline_rss_bytes[2], (
        "the first was not forked from torch"
    )
    assert (runs.filter(like=".same.").nunique() == 1).all() and len(runs.filter(like=".same.").columns) == 9
    assert (runs.filter(like=".unseeded.").nunique() == 3).all()
    expected = {
        "flavour": "mint",
        "threads": 1,
        "spawn": 14,
        "loaded": 45,
        "profile": "project",
        "inherited": False,
    }
    assert {key: runs[f"work.same.{key}"][0] for key in expected} == expected
    for folder in (done.dir / name for name in stages.dir):
        texts = dict.fromkeys(("atexit", "finalizer", "thread", "pool", "process"), "ran")
        texts |= {"table.csv": "1,2\n", "logged": "logged\n", "stdout.log": "from C", "held": "by a library"}
        assert {name: (folder / name).read_text() for name in texts} == texts
        assert gzip.decompress((folder / "packed.gz").read_bytes()) == b"packed"
        assert zipfile.ZipFile(folder / "archive.zip").read("inner") == b"zipped"
        assert not list(folder.glob("scratch*"))


def test_stages_side_by_side_have_cores_of_their_own_and_the_users_niceness(launch, tmp_path):
    code = """
        import os, pathlib, time
        def meet(n):
            pathlib.Path(f"here{n}").touch()
            while not (os.path.exists("here1") and os.path.exists("here2")): time.sleep(0.01)
            return look()
        def look():
            return {"cores": sorted(os.sched_getaffinity(0)), "nice": os.nice(0), "omp": os.environ["OMP_NUM_THREADS"]}
    """
    write(tmp_path, {"stage.py": code})
    spec = """
        grid: {n: [1, 2]}
        stages:
          meet: {call: "stage:meet", preload: [json]}
          wide: {call: "stage:look", preload: [json], cpus: 2}
    """
    done = launch(spec, wrapper=["nice", "-n", "3"])
    runs, stages = done.results.runs, done.results.stages
    first, second = stages.query("stage == 'meet'").cpus
    assert len(first) == len(second) == 1 and first != second
    assert list(runs["meet.cores"]) == [f"[{first[0]}]", f"[{second[0]}]"]
    assert [len(cores) for cores in stages.query("stage == 'wide'").cpus] == [2, 2]
    assert (runs["meet.omp"][0], runs["wide.omp"][0]) == ("1", "2")
    assert set(runs["meet.nice"]) == {min(19, os.nice(0) + 3)}
