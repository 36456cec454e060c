# How the lifetimes of values and adjoints set a reverse pass's peak memory, with every batch checked for leaks.
#   python -m sweeps.launch studies/memory_trace.yaml --set data=mnist
# Without that option it needs no download, and trains on a synthetic task of MNIST's shape.
name: memory_trace
project: ..
freeze: true

params:
  data: synthetic   # or mnist, or a folder of IDX files
  samples: 70000    # these four shape the synthetic task only
  features: 784
  classes: 10
  split: [6, 0, 1]
  width: 64
  depth: 1
  batch_size: 128
  dtype: float32
  lr: 0.05
  epochs: 10
  data_seed: 7
  init_seed: 7
  in_place: true    # rung s4 of mnist_ablation.yaml
  reuse_buffers: true
  drop_unused: true

grid:
  engine:           # "inactive" has no adjoints for the data
    cases:
      torch: {autograd: true, in_place: false, reuse_buffers: false, drop_unused: false}
      manual: {skip_data_adjoints: false}
      manual-inactive: {skip_data_adjoints: true}
      manual-release: {release: true}
      manual-inactive-release: {skip_data_adjoints: true, release: true}
      manual-delayed: {release: true, late_adjoints: true}
      manual-inactive-delayed: {skip_data_adjoints: true, release: true, late_adjoints: true}

run_name: "{engine}"
reference: {engine: torch}

stages:
  trace:
    call: tasks.train:train
    params: {traced: true}
  train:            # the same again, untraced, for the times
    call: tasks.train:train
    exclusive: true
  audit:
    call: tasks.audit:audit
    params: {tolerance: 0, traced_stage: trace}

summary: analysis.memory:summarize
