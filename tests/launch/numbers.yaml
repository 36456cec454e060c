# Small projects, each with its right result. `test_numbers.py` launches the `s.yaml` of each.
#
#   exit              the launch's exit status (0)
#   columns           columns of runs.parquet, in the grid's order
#   logged            a column of metrics.parquet without its nulls, in order
#   says, never_says  texts in what the launch prints

type-bool:
  files:
    s.yaml: |
      grid: {shuffle: [true, false]}
      stages: {t: {command: "python p.py {args}"}}
    p.py: |
      import argparse
      parser = argparse.ArgumentParser()
      parser.add_argument("--shuffle", type=bool, default=False)
      parser.parse_args()
  exit: 1
  columns: {status: [ok, failed]}
  says: [shuffle]

cut-numbers:
  files:
    s.yaml: |
      stages:
        t:
          command: python p.py
          parse: ['(?P<pace>\d+) ns/iter', '(?P<gain>[\d.]+) dB', 'loss (?P<loss>[\d.]+)']
    p.py: |
      print("sort: 1,234,567 ns/iter\nfilter -21.5 dB\nloss 3e-05")
  columns: {t.pace: [1234567], t.gain: [-21.5], t.loss: [3.0e-05]}

per-stage-without-params:
  files:
    s.yaml: |
      params: {width: 512}
      grid: {lr: [0.1], ckpt: [1, 2]}
      stages:
        train: {per: [lr], command: "python p.py {args}", parse: 'used (?P<used>\d+)'}
        score: {command: "python p.py {args}"}
    p.py: |
      import argparse
      parser = argparse.ArgumentParser()
      for name in ("--lr", "--ckpt", "--width"):
          parser.add_argument(name, default=8)
      print("used", parser.parse_args().width)
  columns: {train.used: [512, 512]}

wandb-sweep-id:
  files:
    s.yaml: |
      program: p.py
      method: grid
      parameters: {lr: {values: [0.25, 0.5]}}
    p.py: |
      import wandb
      run = wandb.init()
      run.log({"used": run.config.lr if run.sweep_id else 0.001})
      run.finish()
  columns: {train.used: [0.25, 0.5]}

steps-done-twice:
  files:
    s.yaml: |
      stages: {t: {command: "python p.py {stage.checkpoint_dir}", parse: jsonl, retries: 1}}
      metrics: {mean_loss: {of: t.loss, take: mean}}
    p.py: |
      import json, pathlib, sys
      mark = pathlib.Path(sys.argv[1], "saved")
      rows = [(2, 3.0), (3, 1.0)] if mark.exists() else [(1, 5.0), (2, 9.0), (3, 9.0)]
      for step, loss in rows:
          print(json.dumps({"global_step": step, "loss": loss}))
      if not mark.exists():
          mark.touch()
          sys.exit("preempted")
  columns: {mean_loss: [3.0]}

buffer-still-in-use:
  files:
    s.yaml: |
      stages: {t: {call: "p:run"}}
    p.py: |
      import io
      def run():
          io.in_flight = io.BytesIO(b"batch").getbuffer()  # held by a library, not by this module
          return {"loss": 0.5}
  columns: {t.loss: [0.5]}

log-begun-anew:
  files:
    s.yaml: |
      stages:
        t:
          command: python p.py {stage.checkpoint_dir}
          read: "{stage.checkpoint_dir}/metrics.csv"
          retries: 1
      metrics:
        best_loss: {of: t.val_loss, take: min, goal: min}
        best_epoch: {of: t.epoch, at: best_loss}
    p.py: |
      import pathlib, sys
      home, losses = pathlib.Path(sys.argv[1]), [0.9, 0.5, 0.25, 0.4, 0.6, 0.7]
      saved = home / "next.txt"
      start = int(saved.read_text()) if saved.exists() else 0
      with open(home / "metrics.csv", "w", buffering=1) as log:
          log.write("epoch,val_loss\n")
          for epoch in range(start, 6):
              log.write(f"{epoch},{losses[epoch]}\n")
              saved.write_text(str(epoch + 1))
              if epoch == 3:
                  sys.exit("preempted")
  columns: {best_loss: [0.25], best_epoch: [2]}
  logged: {val_loss: [0.9, 0.5, 0.25, 0.4, 0.6, 0.7]}

evaluated-at-each-start:
  files:
    s.yaml: |
      stages:
        t: {command: "python p.py {stage.checkpoint_dir}", parse: jsonl, retries: 1}
      metrics:
        best_loss: {of: t.val_loss, take: min, goal: min}
        best_step: {of: t.step, at: best_loss}
    p.py: |
      import json, pathlib, sys
      saved, losses = pathlib.Path(sys.argv[1], "done.txt"), [2.0, 0.9, 0.25, 0.5, 0.6, 0.7, 0.8]
      done = int(saved.read_text()) if saved.exists() else 0
      print(json.dumps({"step": 0, "val_loss": losses[done]}))  # the counter is restored only by the training loop
      for epoch in range(done + 1, 7):
          print(json.dumps({"step": 100 * epoch, "val_loss": losses[epoch]}))
          saved.write_text(str(epoch))
          if epoch == 4:
              sys.exit("preempted")
  columns: {best_loss: [0.25], best_step: [200]}

summary-beside-curve:
  files:
    s.yaml: |
      stages: {t: {command: python p.py, cwd: "{stage.dir}", read: dvclive}}
      metrics:
        best_acc: {of: t.acc, take: max, goal: max}
    p.py: |
      import json, pathlib
      curves, accs = pathlib.Path("dvclive/plots/metrics"), [0.5, 0.9, 0.7]
      curves.mkdir(parents=True)
      (curves / "acc.tsv").write_text("step\tacc\n" + "".join(f"{s}\t{a}\n" for s, a in enumerate(accs)))
      pathlib.Path("dvclive/metrics.json").write_text(json.dumps({"acc": accs[-1], "step": 2}, indent=4))
  columns: {best_acc: [0.9]}

hparams-placeholder:
  files:
    s.yaml: |
      grid: {floor: [0.5, 0.25]}
      stages: {t: {command: "python p.py {floor}", cwd: "{stage.dir}", read: lightning_logs}}
      metrics:
        best_loss: {of: t.hp_metric, take: min, goal: min}
    p.py: |
      import sys
      from lightning.pytorch.loggers import TensorBoardLogger
      floor, logger = float(sys.argv[1]), TensorBoardLogger(".")
      logger.log_hyperparams({"floor": floor})  # as the Trainer does after `save_hyperparameters`
      for epoch, above in enumerate([1.0, 0.0, 0.5], 1):
          logger.log_metrics({"hp_metric": floor + above}, step=10 * epoch)
      logger.finalize("success")
  columns: {best_loss: [0.5, 0.25]}

series-with-own-steps:
  files:
    s.yaml: |
      stages: {t: {command: python p.py, cwd: "{stage.dir}", read: metrics.json}}
      metrics:
        best_loss: {of: t.val_loss.values, take: min, goal: min}
        test_acc: {of: t.test_acc.values, at: best_loss, goal: max}
    p.py: |
      import json
      series = {
          "val_loss": {"steps": [0, 1, 2, 3], "values": [3.0, 2.0, 1.0, 1.5]},  # before each epoch
          "test_acc": {"steps": [1, 2, 3, 4], "values": [0.4, 0.7, 0.6, 0.5]},  # after it
      }
      json.dump(series, open("metrics.json", "w"), indent=2)
  columns: {best_loss: [1.0], test_acc: [0.7]}

null-counts-as-logged:
  files:
    s.yaml: |
      max_parallel: 1
      grid: {kind: [quick, slow]}
      search: {method: grid, metric: t.val_loss, goal: min, stop_early: {after: 2}}
      stages: {t: {command: "python p.py {kind}", parse: jsonl}}
    p.py: |
      import json, sys, time
      curve = {"quick": [0.5, 0.4, 0.35, 0.3], "slow": [0.9, 0.3, 0.2, 0.1]}[sys.argv[1]]
      for step in range(1, 17):
          print(json.dumps({"step": step, "val_loss": None if step % 4 else curve[step // 4 - 1]}))
          time.sleep(0.1)
  columns: {status: [ok, ok], t.val_loss: [0.3, 0.1]}

rung-just-missed:
  files:
    s.yaml: |
      max_parallel: 1
      grid: {accumulate: [2, 1]}
      search: {method: grid, metric: t.eval_loss, goal: min, stop_early: {by: epoch, after: 1}}
      stages: {t: {command: "python p.py {accumulate}", parse: jsonl}}
    p.py: |
      import sys, time
      share, losses = {"2": (0.94, [1.0, 0.6, 0.5, 0.45]), "1": (1.0, [0.8, 0.4, 0.3, 0.2])}[sys.argv[1]]
      for n, loss in enumerate(losses, 1):  # the second trial is better at every point
          print({"eval_loss": loss, "epoch": round(n * share, 2)})
          time.sleep(0.5)
  columns: {status: [ok, ok], t.eval_loss: [0.45, 0.2]}

rounded-out-of-range:
  files:
    s.yaml: |
      max_parallel: 1
      search: {method: grid, space: {heads: {from: 2, to: 10, round: 5}}}
      stages: {t: {command: "echo {heads}"}}
  columns: {heads: [5, 10]}

seed-everything:
  files:
    s.yaml: |
      max_parallel: 1
      grid: {lr: [1, 2], seed_everything: [0, 1]}
      search: {method: grid, metric: t.acc, goal: max}
      stages: {t: {command: "echo acc=0.{lr}{seed_everything}", parse: 'acc=(?P<acc>\S+)'}}
  columns: {search.trial: [0, 0, 1, 1]}

loss-that-never-was:
  files:
    s.yaml: |
      max_parallel: 1
      grid: {amp: [0, 1], seed: [0]}
      metrics: {best_map: {of: t.mAP50, take: max, goal: max}}
      search: {method: grid, metric: best_map, confirm: {seed: [100]}}
      stages: {t: {command: "python p.py {amp} {seed}", cwd: "{stage.dir}", read: results.csv}}
    p.py: |
      import sys
      amp = int(sys.argv[1])
      with open("results.csv", "w") as log:
          log.write("epoch,train/box_loss,mAP50,val/box_loss\n")
          for epoch in (1, 2, 3):
              log.write(f"{epoch},{1 / epoch},{epoch * (0.25 if amp else 0.125)},{'nan' if amp else 1.2 / epoch}\n")
  columns: {amp: [0, 1, 1], best_map: [0.375, 0.75, 0.75]}

lowest-that-is-no-loss:
  files:
    s.yaml: |
      max_parallel: 1
      grid: {needs: [8, 2], seed: [0]}
      metrics: {epochs_to_90: {of: t.epoch, take: min, when: acc >= 0.9, goal: min}}
      search: {method: grid, metric: epochs_to_90, confirm: {seed: [100]}}
      stages: {t: {command: "python p.py {needs} {seed}", parse: jsonl}}
    p.py: |
      import json, sys
      for epoch in range(1, 31):
          print(json.dumps({"epoch": epoch, "acc": 0.95 if epoch >= int(sys.argv[1]) else 0.5}))
  columns: {needs: [8, 2, 2], epochs_to_90: [8, 2, 2]}

result-after-history:
  files:
    s.yaml: |
      stages: {t: {command: python p.py, cwd: "{stage.dir}", read: results.json}}
    p.py: |
      import json
      history = [{"epoch": e, "loss": 1 / e, "val_acc": a} for e, a in [(1, 0.5), (2, 0.9), (4, 0.8)]]
      json.dump({"history": history, "val_acc": 0.9}, open("results.json", "w"), indent=1)
  columns: {t.loss: [0.25], t.val_acc: [0.9]}

wandb-summary-max:
  files:
    s.yaml: |
      program: p.py
      method: random
      run_cap: 1
      metric: {name: val_acc.max, goal: maximize}
      parameters: {lr: {min: 0.1, max: 0.9}}
    p.py: |
      import wandb
      run = wandb.init()
      run.define_metric("val_acc", summary="max")
      for acc in (0.25, 0.75, 0.5):
          run.log({"val_acc": acc})
      run.finish()
  columns: {train.val_acc.max: [0.75]}

ddp-in-a-function:
  files:
    s.yaml: |
      stages: {t: {call: "p:train", cwd: "{stage.dir}", timeout: 120}}
    p.py: |
      import torch, lightning as L
      class Net(L.LightningModule):
          def __init__(self):
              super().__init__()
              self.w = torch.nn.Linear(1, 1)
          def training_step(self, x, _):
              return self.w(x).sum()
          def configure_optimizers(self):
              return torch.optim.SGD(self.parameters(), 0.1)
      def train():
          trainer = L.Trainer(max_epochs=1, accelerator="cpu", devices=2, strategy="ddp", logger=False, enable_progress_bar=False)
          trainer.fit(Net(), torch.utils.data.DataLoader(torch.ones(4, 1)))
          return {"ranks": trainer.world_size}
      if __name__ == "__main__":
          print(train())
  columns: {t.ranks: [2]}

wandb-grid-with-metric:
  files:
    s.yaml: |
      program: p.py
      method: grid
      metric: {name: val_loss, goal: minimize}
      parameters: {lr: {values: [0.25, 0.5]}}
    p.py: |
      import wandb
      run = wandb.init()
      run.log({"val_loss": 2 * run.config.lr})
      run.finish()
  columns: {val_loss: [0.5, 1.0]}

ordered-parameters:
  files:
    s.yaml: |
      where: a < b < c < d < e < f < g
      search:
        method: random
        trials: 12
        space: {a: &r {from: 200, to: 8000}, b: *r, c: *r, d: *r, e: *r, f: *r, g: *r}
      stages: {t: {command: "echo {args}"}}
  columns: {search.trial: [0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11]}

row-for-each-split:
  files:
    s.yaml: |
      stages: {t: {command: python p.py, cwd: "{stage.dir}", read: log.jsonl}}
      metrics:
        best_val: {of: t.acc, take: max, when: "mode == 'val'", goal: max}
        test_acc: {of: t.acc, at: best_val, when: "mode == 'test'", goal: max}
    p.py: |
      import json
      with open("log.jsonl", "w") as log:
          for epoch, accs in enumerate([(0.6, 0.5, 0.45), (0.8, 0.7, 0.65), (0.99, 0.6, 0.55)], 1):
              for mode, acc in zip(("train", "val", "test"), accs):
                  print(json.dumps({"mode": mode, "epoch": epoch, "acc": acc}), file=log)
  columns: {best_val: [0.7], test_acc: [0.65]}

default-that-stays-on:
  files:
    s.yaml: |
      grid: {amp: [false]}
      stages:
        unchecked: {command: "python p.py 0 {args:flags}", check_args: false}
        t: {command: "python p.py 300 {args:flags}"}
    p.py: |
      import argparse, time
      parser = argparse.ArgumentParser()
      parser.add_argument("seconds", type=int)
      parser.add_argument("--amp", action="store_true", default=True)
      time.sleep(parser.parse_args().seconds)
  exit: 1
  columns: {status: [failed], unchecked.returncode: [0]}
  says: ["'amp' is false"]

nan-as-pandas-writes-it:
  files:
    s.yaml: |
      grid: {lr: [0.1, 10]}
      metrics: {best: {of: t.rmse, take: min}, printed: {of: u.rmse, take: min}}
      stages:
        t: {command: "python p.py {lr} {stage.dir}/log.csv", read: log.csv}
        u: {command: "cat {t.dir}/log.csv", parse: csv}
    p.py: |
      import sys, pandas
      curve = {"0.1": [0.9, 0.7, 0.6, 0.5], "10": [0.8, 0.4, None, None]}[sys.argv[1]]
      pandas.DataFrame({"rmse": curve, "mae": curve}).to_csv(sys.argv[2], index=False)
  columns: {best: [0.5, 0.4], best.diverged: [false, true], printed.diverged: [false, true]}

all-steps-done-again:
  files:
    s.yaml: |
      metrics: {best: {of: t.loss, take: min}}
      stages: {t: {command: python p.py, retries: 1, parse: 'iter (?P<iter>\d+) loss (?P<loss>\S+)'}}
    p.py: |
      import os, sys
      mark = os.environ["SWEEPS_CHECKPOINT_DIR"] + "/last.pt"
      first = not os.path.exists(mark)
      open(mark, "w").close()
      for i, loss in enumerate([0.9, 0.1] if first else [0.9, 0.6, 0.5]):
          print("iter", i, "loss", loss)
      sys.exit(first)
  columns: {best: [0.5]}

silent-replicas:
  files:
    s.yaml: |
      stages: {t: {command: [sh, -c, 'test $RANK = 1 || echo x=1'], replicas: 2, parse: 'x=(?P<x>.)'}}
  columns: {t.x: [1]}
  never_says: [warning]

killed-by-itself:
  files:
    s.yaml: |
      stages: {t: {command: [sh, -c, 'echo a rank has died >&2; kill -9 $$']}}
  exit: 1
  says: [a rank has died]
  never_says: [memory]

nan-as-the-trainer-prints-it:
  files:
    s.yaml: |
      search: {method: grid, space: {q: [1, 2]}, metric: t.loss, goal: min, confirm: {repeats: 1}}
      stages: {t: {command: "python p.py {q}", parse: jsonl}}
    p.py: |
      import sys
      print({"loss": 0.5, "grad_norm": 1.0})
      print({"loss": 0.0, "grad_norm": float("nan")} if sys.argv[1] == "1" else {"loss": 0.25, "grad_norm": 1.0})
  columns: {q: [1, 2, 2]}

child-with-its-own-option:
  files:
    s.yaml: |
      params: {lr: 0.1}
      stages: {t: {command: "python p.py {args}"}}
    p.py: |
      import argparse, subprocess, sys
      parser = argparse.ArgumentParser()
      parser.add_argument("--lr")
      if parser.parse_args().lr == "0.1":
          subprocess.run([sys.executable, *sys.argv, "--lr=0.01"], check=True)
