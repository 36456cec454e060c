freeze: true
grid:
  optimizer: [sgd, adam]
  seed: [0]
reference: {optimizer: sgd}
stages:
  train:
    command: python train.py {args}
    parse: 'validation loss (?P<loss>\S+)'
metrics:
  final_loss: {of: train.loss, goal: min, label: Validation loss}
search:
  space: {lr: {from: 1e-3, to: 1, log: true}}
  metric: final_loss
  trials: 10
  confirm: {seed: [100, 101, 102]}
