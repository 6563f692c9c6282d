description: The size of RFONet (stages, channels and blocks), with the paper's schedule of receptive fields
search:
  model.stages: [2, 3, 4]
  model.channels: [8, 12, 16, 24, 32]
  model.blocks: [1, 2, 3]
