# Then: sweeps compare examples/compiled/results/sweep --metric bench.seconds
params: {n: 600}
grid:
  opt: [O0, O2]
repeats: 6
reference: {opt: O0}
stages:
  build:
    per: [opt]
    command: cc -{opt} matmul.c -o {stage.dir}/matmul
  bench:
    command: "{build.dir}/matmul {n}"
    exclusive: true
    parse: csv
