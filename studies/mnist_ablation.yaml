# What each optimisation of a hand-derived reverse pass is worth in time and memory, against autograd.
#   python -m sweeps.launch studies/mnist_ablation.yaml --set data=mnist
# Without that option it needs no download, and trains on a synthetic task of MNIST's shape.
name: mnist_ablation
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

grid:
  ablation:
    ladder:         # models/reverse.py has the switches
      native:
        autograd: true
        skip_data_adjoints: false
        in_place: false
        reuse_buffers: false
        drop_unused: false
        preallocate: false
      s0: {autograd: false}
      s1: {skip_data_adjoints: true}
      s2: {in_place: true}
      s3: {reuse_buffers: true}
      s4: {drop_unused: true}
      s5: {preallocate: true}

repeats: 6
order: rotated
run_name: "{ablation}"
reference: {ablation: native}

stages:
  trace:            # allocations are the same in every repeat, so the repeats share one traced pass
    call: tasks.train:train
    params: {traced: true}
    per: [ablation, data, samples, features, classes, split, width, depth, batch_size, dtype, lr, epochs,
          data_seed, init_seed]
  train:
    call: tasks.train:train
    exclusive: true
  audit:
    call: tasks.audit:audit
    params: {tolerance: 0, traced_stage: trace}

summary: analysis.ablation:summarize
