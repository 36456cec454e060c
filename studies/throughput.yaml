# How fast a machine trains and serves a transformer forecaster at three sizes, and how fast it loads the data.
#   python -m sweeps.launch studies/throughput.yaml
name: throughput
project: ..
freeze: true

params:
  data: synthetic   # or a .npy or .csv file with a column a series
  series: 16        # these two shape the synthetic series only
  length: 1162
  context: 128
  horizon: 16
  patch: 16
  heads: 4
  seed: 0
  seconds: 2        # each measurement lasts at least this long,
  steps: 4          # and training at least this many steps
  workers: [0, 4, 8]
  cpus: 2

grid:
  size:
    cases:          # about 3.5, 7.7 and 20.7 million parameters
      small: {width: 240, depth: 5}
      spec: {width: 400, depth: 4}
      base: {width: 464, depth: 8}
  batch_size: [32, 64, 128]

run_name: "{size}_bs{batch_size}"

stages:
  loader:
    call: tasks.forecast:loader
    per: [data, series, length, context, horizon, seed, seconds, workers, cpus]
    cpus: "{cpus}"
    exclusive: true
  train:
    call: tasks.forecast:train
    cpus: "{cpus}"
    gpus: auto
    exclusive: true

summary: analysis.throughput:summarize
