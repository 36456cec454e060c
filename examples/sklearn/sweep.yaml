# Three classifiers on four data sets, each tuned in its own space. Needs scikit-learn.
name: classifiers
grid:
  dataset: [iris, wine, breast_cancer, digits]
  method: [svm, forest, neighbors]
  fold: [0, 1, 2]
  seed: [0]
roles: {dataset: task}
metrics:
  accuracy: {of: train.test_accuracy, goal: max, label: Test accuracy}
  validation: {of: train.validation_accuracy, goal: max}
search:
  space_when:
    method == 'svm': {cost: {from: 1e-2, to: 1e3, log: true}, kernel: [rbf, linear]}
    kernel == 'rbf': {gamma: {from: 1e-4, to: 1, log: true}}
    method == 'forest': {depth: {from: 2, to: 16, step: 1}, features: {from: 0.05, to: 0.5}}
    method == 'neighbors': {neighbors: {from: 1, to: 25, step: 1}}
  metric: validation
  trials: 12
  confirm: {seed: [100]}
stages:
  train:
    call: train:train
    preload: [sklearn.datasets, sklearn.ensemble, sklearn.neighbors, sklearn.pipeline, sklearn.svm]
