# Data-parallel training against one process: how far the results differ, and where the time goes.
#   python -m sweeps.launch studies/replicas.yaml
#   python -m sweeps.launch studies/replicas.yaml --set 'hidden=[[512, 512]]' --out results/replicas-512
name: replicas
project: ..
freeze: true

params:
  data: synthetic   # or mnist, or a folder of IDX files
  samples: 65536    # these four shape the synthetic task only
  features: 64
  classes: 4
  split: [70, 15, 15]
  hidden: [128, 64]
  batch_size: 1536
  lr: 0.05
  epochs: 10
  data_seed: 7
  init_seed: 7
  skip_data_adjoints: true   # rung s5 of mnist_ablation.yaml, the fastest in one process
  in_place: true
  reuse_buffers: true
  drop_unused: true
  preallocate: true

grid:
  dtype: [float32, float64]
  placement:        # a replica can also name its `node`, `labels`, `cpus` and `gpus`: see docs/studies.md
    cases:
      cpu: {replicas: [{weight: 1}]}
      cpu-cpu: {replicas: [{weight: 1}, {weight: 1}]}
      cpu-cpu-w1-7: {replicas: [{weight: 1}, {weight: 7}]}

repeats: 3
run_name: "{placement}-{dtype}"
reference: {placement: cpu}

stages:
  train:
    call: tasks.train:train
    replicas: "{replicas}"
    exclusive: true
  trace:            # one more epoch, apart from the timing, for each replica's tensor memory
    call: tasks.train:train
    replicas: "{replicas}"
    params: {traced: true, epochs: 1}
  audit:
    call: tasks.audit:audit

summary: analysis.replicas:summarize
