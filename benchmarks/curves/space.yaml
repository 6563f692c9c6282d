description: 120 small candidates over schedule, size and learning rate
set:
  train.flips: always
  model.blocks: 1
  train.steps: 243
search:
  model.schedule: {choice: [1, 1-2, 2-1, 1-2-1, 1-2-3-2-1, 1-2-3-2-3-2-1]}
  model.channels: [4, 8]
  model.stages: [1, 2]
  train.lr: [0.0015, 0.005, 0.015, 0.05, 0.15]
