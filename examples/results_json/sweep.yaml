freeze: true
grid:
  degree: [1, 3, 9]
  ridge: [0.0, 0.01]
stages:
  fit:
    command: python fit.py {project.dir}/points.csv {args}
    cwd: "{stage.dir}"
    read: results.json
metrics:
  test_error: {of: fit.test.mse, goal: min, label: Test error}
