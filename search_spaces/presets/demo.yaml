description: A first sweep, which is erf_schedule with a small RFONet and small crops
extends: erf_schedule
set:
  model: {channels: 16, stages: 2, blocks: 1}
  train: {crop: 16, batch_size: 48}
