grid:
  model.hidden: [[64], [64, 32]]
  model.bias: [true, false]
stages:
  count:
    command: python count.py {args:hydra}
    parse: jsonl
