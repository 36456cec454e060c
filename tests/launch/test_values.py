"""Real programs get the values that the table says."""

import json
import subprocess
import sys

import pytest

from support.launches import write

SWITCH = """
    import argparse, json
    parser = argparse.ArgumentParser()
    parser.add_argument("--on", action=argparse.BooleanOptionalAction, default=True)
    print(json.dumps({"on": int(parser.parse_args().on)}))
"""
PROGRAMS = {
    "switch.py": SWITCH,
    "share.py": """
        import ast, json, os, sys
        share = ast.literal_eval(sys.argv[1])
        batches = share if isinstance(share, int) else int(share * 200)
        file = json.load(open(os.environ["SWEEPS_PARAMS"]))
        print(json.dumps({"batches": batches, "steps": int(sys.argv[2]), "file": repr((file["share"], file["steps"]))}))
    """,
    "fired.py": """
        import json, fire
        def main(on=True, clip=5.0, sizes=(), tag=""):
            print(json.dumps({"on": int(bool(on)), "rest": repr((clip, sizes, tag))}))
        fire.Fire(main)
    """,
    "careless.py": """
        import argparse
        parser = argparse.ArgumentParser()
        parser.add_argument("--on", type=bool, default=False)
        parser.add_argument("--tags", nargs="+")
        parser.add_argument("data", nargs="?", default="default.txt")
        parser.parse_args()
    """,
    "config.yaml": "{value: 1.0, a: none, b: none, c: none, d: none}",
    "configured.py": """
        import json, hydra
        @hydra.main(config_path=".", config_name="config", version_base=None)
        def main(config):
            print(json.dumps({"got": repr(list(config.values()))}))
        main()
    """,
}
SPEC = """
    grid: {steps: [1e3], z: {zip: {share: [0.5, 1.0], "on": [true, false], value: [null, 0.5]}}}
    stages:
      share: {per: [share, steps], command: "python share.py {share} {steps}", parse: jsonl}
      switch: {per: [on], command: "python switch.py {args:switches}", parse: jsonl}
      fire:
        per: [on]
        params: {clip: null, sizes: [8, 4], tag: "1.10"}
        command: python fired.py {args:python}
        parse: jsonl
      hydra:
        per: [value]
        params: {a: epoch=3-step=90.ckpt, b: "red,green", c: größe (neu), d: "[1,2]"}
        command: python configured.py {args:hydra} hydra.run.dir={stage.dir}
        parse: jsonl
"""


def test_values_arrive(launch, tmp_path):
    write(tmp_path, PROGRAMS)
    done = launch(SPEC)
    assert done.code == 0
    runs, texts = done.results.runs, "'epoch=3-step=90.ckpt', 'red,green', 'größe (neu)', [1, 2]"
    expected = {
        "share.batches": [100, 200],
        "share.steps": [1000, 1000],
        "share.file": ["(0.5, 1000)", "(1.0, 1000)"],
        "switch.on": [1, 0],
        "fire.on": [1, 0],
        "fire.rest": ["(None, [8, 4], '1.10')"] * 2,
        "hydra.got": [f"[None, {texts}]", f"[0.5, {texts}]"],
    }
    assert {name: list(runs[name]) for name in expected} == expected
    assert not any(map(len, done.results.stages.warnings))


@pytest.mark.parametrize(
    ("keys", "failed", "advice"),
    [
        ('command: "python switch.py {args:flags}"', ["on=false"], "Use {args:switches}"),
        (
            'params: {tags: [a, b]}, command: "python careless.py {args} other.txt"',
            ["on=true", "on=false"],
            "'tags'",
        ),
    ],
)
def test_a_value_that_does_not_arrive_fails_its_run(launch, tmp_path, keys, failed, advice):
    write(tmp_path, PROGRAMS)
    done = launch(f'grid: {{"on": [true, false]}}\nstages: {{go: {{{keys}}}}}\n')
    assert list(done.results.runs.query("status == 'failed'").run) == failed and advice in done.output


LIGHTNING = """
    import json

    import lightning
    import torch
    from lightning.pytorch.cli import LightningCLI


    class Regression(lightning.LightningModule):
        def __init__(self, lr: float = 0.01, bias: bool = True):
            super().__init__()
            self.lr, self.layer = lr, torch.nn.Linear(4, 1, bias=bias)
            self.inputs = torch.randn(160, 4)

        def loss(self, inputs):
            return (self.layer(inputs)[:, 0] - inputs.sum(1) - 1).square().mean()

        def training_step(self, batch):
            return self.loss(batch)

        def train_dataloader(self):
            return torch.utils.data.DataLoader(self.inputs, batch_size=8)

        def configure_optimizers(self):
            return torch.optim.SGD(self.parameters(), self.lr)


    quiet = {"logger": False, "enable_checkpointing": False, "enable_progress_bar": False, "accelerator": "cpu"}
    cli = LightningCLI(Regression, seed_everything_default=0, trainer_defaults=quiet, save_config_callback=None, run=False)
    cli.trainer.fit(cli.model)
    print(json.dumps({"steps": cli.trainer.global_step, "loss": cli.model.loss(cli.model.inputs).item()}))
"""
FIRE = """
    import json

    import fire


    def descend(curvatures=(1,), momentum=True, clip=0.01, share=0.5, name="run"):
        steps = share if isinstance(share, int) else round(share * 50)
        points, speeds = [1.0] * len(curvatures), [0.0] * len(curvatures)
        for _ in range(steps):
            for i, curvature in enumerate(curvatures):
                slope = curvature * points[i] if clip is None else min(curvature * points[i], clip)
                speeds[i] = slope + (0.9 * speeds[i] if momentum else 0)
                points[i] -= 0.01 * speeds[i]
        print(json.dumps({"steps": steps, "loss": sum(x * x for x in points), "file": name + ".pt"}))


    fire.Fire(descend)
"""
BY_HAND = {
    "lit": "lit.py --model.lr 0.05 --model.bias false --trainer.limit_train_batches 1.0 --trainer.max_epochs 2",
    "fired": "fired.py --curvatures [1,4] --nomomentum --clip None --share 1.0 --name '1.10'",
}


@pytest.mark.slow
def test_lightning_and_fire_give_the_same_metrics_as_by_hand(launch, tmp_path):
    write(tmp_path, {"lit.py": LIGHTNING, "fired.py": FIRE})
    done = launch(
        """
        params: {share: 1.0}
        stages:
          lit:
            params: {model.lr: 5e-2, model.bias: false, trainer.max_epochs: 2}
            command: python lit.py {args} --trainer.limit_train_batches={share}
            parse: jsonl
          fired:
            params: {curvatures: [1, 4], momentum: false, clip: null, name: "1.10"}
            command: python fired.py {args:python}
            parse: jsonl
        """
    )
    assert done.code == 0 and "warning" not in done.output
    (run,) = done.results.runs.to_dict("records")
    for stage, command in BY_HAND.items():
        printed = subprocess.check_output([sys.executable, *command.split()], cwd=tmp_path, text=True)
        by_hand = json.loads(printed.splitlines()[-1])
        assert {name: run[f"{stage}.{name}"] for name in by_hand} == by_hand
    assert (run["lit.steps"], run["fired.steps"]) == (40, 50)
