params: {number: 2}
grid:
  tolerance: {logspace: {from: 1e-9, to: 1e-1, count: 3}}
stages:
  solve:
    command: python root.py {stage.params_file} {stage.dir}/metrics.jsonl
