# The default sweep: 32 small MLPs. Each is audited against the same model trained by one process with autograd.
#   python -m sweeps.launch grid.yaml
#   python -m sweeps.launch grid.yaml --set data=mnist --set epochs=5
name: grid
freeze: true        # run from a copy, so that the code can be edited meanwhile

params:
  data: synthetic   # or mnist, or a folder of IDX files
  dtype: float64    # so that the audit can demand agreement to 1e-12
  lr: 0.1
  epochs: 3
  data_seed: 7
  init_seed: 7

grid:
  width: [32, 128]
  depth: [1, 2]
  batch_size: [64, 256]
  replicas: [1, 2]
  ablation:
    cases:          # the two ends of studies/mnist_ablation.yaml
      native: {autograd: true}
      s5: {skip_data_adjoints: true, in_place: true, reuse_buffers: true, drop_unused: true, preallocate: true}

run_name: d{width}-l{depth}-b{batch_size}-r{replicas}-{ablation}
reference: {replicas: 1, ablation: native}

metrics:
  accuracy: {of: audit.test_accuracy, goal: max, label: Test accuracy}
  seconds: {of: train.fit_seconds, goal: min, label: Training time (s)}

stages:
  train:
    call: tasks.train:train
    replicas: "{replicas}"
    gpus: auto                     # a GPU where there is one
    params: {cpu_fallback: true}   # else the CPU, as with Apple's, which have no float64
  audit:
    call: tasks.audit:audit
