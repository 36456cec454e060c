freeze: true
grid:
  lr: [3e-3, 1e-1]
  seed: [0, 1]
stages:
  train:
    command: python train.py {args}
    cwd: "{stage.dir}"
    read: lightning_logs/*/metrics.csv
metrics:
  best_loss: {of: train.val_loss, take: min, goal: min, label: Validation loss}
  accuracy: {of: train.val_acc, at: best_loss, goal: max}
