freeze: true
grid:
  epsilon: [0.02, 0.1, 0.5]
  seed: [0, 1, 2]
stages:
  play:
    command: python bandit.py {args} --logdir {stage.dir}/tb
    read: tb
metrics:
  final_reward: {of: play.charts/reward, take: mean, last: 200, goal: max}
  steps_to_find: {of: play.step, take: first, when: best_estimate >= 0.8, goal: min}
