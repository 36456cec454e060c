params:
  steps: 50
  curvatures: [1, 4]
grid:
  lr: [0.01, 0.1]
  momentum: [false, true]
stages:
  train:
    command: python descend.py {args:flags}
    parse: 'step (?P<step>\d+): loss (?P<loss>\S+)'
