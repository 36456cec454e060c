# Can one transformer layer, looped, stand in for several? The task is multi-hop lookup, which needs depth.
#   python -m sweeps.launch studies/depth_loops.yaml
#   python -m sweeps.launch studies/depth_loops.yaml --set steps=64000 --set 'init_seed=[1, 2, 3]'
name: depth_loops
project: ..
freeze: true

params:
  nodes: 16
  hops: 8
  width: 128
  heads: 4
  steps: 800
  batch_size: 16
  lr: 3e-3
  world_seed: 751011
  init_seed: 752011

grid:
  shape:
    one_at_a_time:
      depth: [1, 2, 3, 4, 6]
      loops: [1, 2, 3, 4, 6]

run_name: w{world_seed}-i{init_seed}-d{width}-l{depth}-r{loops}-s{steps}
cost: depth * loops * steps

stages:
  train:
    call: tasks.lookup:train
    gpus: auto
  audit:
    call: tasks.lookup:audit
    gpus: auto

summary: analysis.depth_loops:summarize
