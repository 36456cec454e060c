"""Earlier stages' checkpoint folders, and `resume_args`."""

import json
import os
import signal

import pytest

import sweeps
from support.launches import LOCAL, sweeps_command, write

SAVE_AND_READ = """
    import pathlib, sys, sweeps
    stage = sweeps.current()
    if sys.argv[1] == "save":
        (stage.checkpoint_dir / "model").write_text(sys.argv[2].ljust(1_100_000))
        stage.log(loss=1)
    else:
        asked = [stage.checkpoint_dir_of("train"), stage.checkpoint_dir_of("train", reference=True)]
        folders = [*map(pathlib.Path, sys.argv[2:]), *asked, stage.checkpoint_dir_of("prepare")]
        stage.log(saw=" ".join((folder / "model").read_text().strip() for folder in folders))
"""
TRAIN = """
grid: {x: [a, b]}
reference: {x: a}
stages:
  prepare: {per: [], command: python s.py save data}
  train: {command: "python s.py save {x}"}
"""
CHECK = '  check: {command: "python s.py read {train.checkpoint_dir} {reference.train.checkpoint_dir}"}\n'

# It fails once after making an empty subfolder, and once after saving.
RESUMES = """
    import argparse, json, os, pathlib, sys
    parser = argparse.ArgumentParser()
    parser.add_argument("--init_from", "-i")
    parser.add_argument("--tag")
    parser.add_argument("--resume", action="store_true")
    print(json.dumps({"init_from": parser.parse_args().init_from, "words": " ".join(sys.argv[1:])}))
    folder = pathlib.Path(os.environ["SWEEPS_CHECKPOINT_DIR"], "inner")
    if not (folder / "model").exists():
        (folder / "model").touch() if folder.exists() else folder.mkdir()
        sys.exit(1)
"""


def words_of_attempts(done):
    return [json.loads(log.read_text())["words"] for log in sorted(done.dir.glob("runs/*/*/stdout.log"))]


def test_a_stage_reads_earlier_checkpoints_also_when_reproduced_or_debugged(launch, tmp_path):
    write(tmp_path, {"s.py": SAVE_AND_READ})
    done = launch(TRAIN + CHECK)
    assert list(done.results.runs["check.saw"]) == ["a a a a data", "b a b a data"], done.output
    options = {"cwd": tmp_path, "env": os.environ | LOCAL}
    assert sweeps_command("reproduce", done.dir, "x=b", "--out", "again", **options).returncode == 0
    assert "b a b a data" in list(sweeps.load(tmp_path / "again").runs["check.saw"])
    assert sweeps_command("debug", "spec.yaml", "x=b", **options).returncode == 0


def test_outside_a_sweep_all_stages_share_one_checkpoint_folder(monkeypatch, tmp_path):
    monkeypatch.setenv("SWEEPS_DIR", str(tmp_path))
    assert sweeps.current().checkpoint_dir_of("train") == sweeps.current().checkpoint_dir


def test_a_parameter_keeps_the_name_of_a_checkpoint_folder(launch):
    spec = """
        params: {train.checkpoint_dir: mine}
        stages: {train: {command: "true"}, check: {command: "test {train.checkpoint_dir} = mine"}}
    """
    assert launch(spec).code == 0


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ('command: "ls {b.checkpoint_dir}"', "own is {stage.checkpoint_dir}"),
        ('command: "ls {c.checkpoint_dir}"', "'c' comes after 'b'"),
        ('command: "ls {a.checkpoint_dir}", per: []', "'a' is not the same for all"),
        ('command: "ls {reference.a.checkpoint_dir}"', "needs the spec to have a `reference`"),
        ('call: "os:getcwd", resume_args: --resume', "only a `command` takes more words"),
        ('command: ls, resume_args: "{args}"', "only in `command`"),
    ],
)
def test_a_mistake_is_refused_with_its_cause(launch, keys, message):
    done = launch(f"stages:\n  a: {{command: ls}}\n  b: {{{keys}}}\n  c: {{command: ls}}\n")
    assert done.code == 2 and message in " ".join(done.output.split())


def test_clean_keeps_what_a_pending_stage_reads_and_tells_a_later_one(launch, tmp_path):
    write(tmp_path, {"s.py": SAVE_AND_READ})
    waits = '  check: {command: "cat {train.checkpoint_dir}/model go"}\n'
    done = launch(TRAIN + waits)
    assert sweeps_command("clean", done.dir, "--keep-best", "0", "--yes").returncode == 0
    (tmp_path / "go").touch()
    assert launch(TRAIN + waits).code == 0
    assert sweeps_command("clean", done.dir, "--keep-best", "0", "--yes").returncode == 0
    error = launch(TRAIN + waits + waits.replace("check:", "added:")).results.runs.error.iloc[1]
    assert "`sweeps clean` has removed ../train.1.checkpoint/model" in error


@pytest.mark.parametrize(
    ("keys", "added"),
    [
        (
            'command: "python s.py {args}", resume_args: "--init_from=resume --tag {tag}"',
            "--init_from=resume --tag t",
        ),
        ('command: "python s.py {args:flags}", resume_args: [-i, 1.0, --res]', "-i 1.0 --res"),
        ('command: "python s.py ${args_no_boolean_flags}", wandb: true, resume_args: --resume', "--resume"),
    ],
)
def test_resume_args_are_added_once_there_is_a_file(launch, tmp_path, keys, added):
    write(tmp_path, {"s.py": RESUMES})
    params = "init_from: scratch, tag: t" + ", resume: false" * ("flags" in keys)
    done = launch(f"params: {{{params}}}\nstages:\n  train: {{{keys}, retries: 2}}\n")
    usual = "--init_from=scratch --tag=t"
    assert done.code == 0 and words_of_attempts(done) == [usual, usual, f"{usual} {added}"], done.output


def test_replicas_all_resume_or_none_does(launch):
    spec = """
        stages:
          train:
            command: [sh, -c, 'touch $SWEEPS_CHECKPOINT_DIR/$RANK; test $# = 0', sh]
            resume_args: mode=resume
            replicas: 2
            cpus: 0.5
    """
    assert launch(spec).code == 0


def test_resume_args_make_nothing_stale_and_keep_the_checkpoint(launch, tmp_path):
    write(tmp_path, {"s.py": RESUMES})
    spec = (
        "params: {how: resume}\nstages:\n  train:\n    per: []\n    command: python s.py\n    parse: jsonl\n"
    )
    assert launch(spec + "    retries: 1\n").code == 1
    done = launch(spec + '    resume_args: "--init_from={how}"\n')
    assert done.code == 0 and list(done.results.runs["train.init_from"]) == ["resume"], done.output
    for other in ("    resume_args: --resume\n", ""):
        done = launch(spec + other)
        assert (done.code, done.executed) == (0, [])


@pytest.mark.slow
def test_a_killed_lightning_script_resumes(start, tmp_path):
    pytest.importorskip("lightning")
    code = """
        import argparse, os, pathlib, time, lightning, torch
        parser = argparse.ArgumentParser()
        parser.add_argument("--out")
        parser.add_argument("--ckpt_path")
        args, epochs = parser.parse_args(), []

        class Model(lightning.LightningModule):
            def __init__(self):
                super().__init__()
                self.net = torch.nn.Linear(1, 1)
            def training_step(self, batch):
                epochs.append(self.current_epoch)
                if self.current_epoch == 2 and not args.ckpt_path:
                    pathlib.Path(os.environ["SWEEPS_DIR"], f"{os.getpid()}.pid").touch()
                    time.sleep(1000)
                return self.net(batch).sum()
            def configure_optimizers(self):
                return torch.optim.SGD(self.parameters(), 0.1)

        saver = lightning.pytorch.callbacks.ModelCheckpoint(args.out, save_last=True)
        trainer = lightning.Trainer(max_epochs=4, callbacks=[saver], logger=False, enable_progress_bar=False)
        trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(1, 1)), ckpt_path=args.ckpt_path)
        print(f"trained {epochs}")
    """
    write(tmp_path, {"fit.py": code})
    spec = """
        stages:
          train:
            command: python fit.py --out={stage.checkpoint_dir}
            resume_args: --ckpt_path={stage.checkpoint_dir}/last.ckpt
            parse: trained (?P<epochs>.*)
            retries: 1
          check: {command: "test -s {train.checkpoint_dir}/last.ckpt"}
    """
    running = start(spec)
    os.kill(int(running.until(lambda: next(running.dir.rglob("*.pid"), None)).stem), signal.SIGKILL)
    assert running.wait().code == 0, running.output
    assert list(running.results.runs["train.epochs"]) == ["[2, 3]"]
