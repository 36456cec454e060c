# Is Adam better than SGD on the MLP, when both are tuned with the same budget?
#   python -m sweeps.launch studies/optimizers.yaml
# Each optimizer is tuned five times over. Bad trials are stopped early, and each search's winner is trained again on
# seeds that the search never saw.
name: optimizers
project: ..
freeze: true

params:
  samples: 20000
  epochs: 27
  seed: 0

grid:
  optimizer: [sgd, adam]
reference: {optimizer: sgd}

metrics:            # the search sees only the validation data
  test_loss: {of: train.test_loss, at: best_validation_loss, goal: min, label: Test loss}
  test_accuracy: {of: train.test_accuracy, at: best_validation_loss, goal: max, label: Test accuracy}
  best_validation_loss: {of: train.validation_loss, take: min, goal: min, label: Validation loss}

search:
  space:
    weight_decay: {from: 1e-7, to: 1e-2, log: true}
  space_when:
    optimizer == 'sgd':
      lr: {from: 1e-3, to: 1, log: true}
      momentum: {from: 0, to: 0.99}
    optimizer == 'adam':
      lr: {from: 1e-5, to: 1e-1, log: true}
  metric: best_validation_loss
  trials: 12
  stop_early: {by: epoch}
  confirm: {seed: [100, 101, 102]}

stages:
  train:
    call: tasks.optimizers:train
