description: Channels, blocks, stages and schedule depth, varied one at a time (RFONet paper, Table VIII)
rows:
  - {}
  - {model.channels: 8}
  - {model.channels: 32}
  - {model.blocks: 1}
  - {model.blocks: 3}
  - {model.stages: 2}
  - {model.stages: 4}
  - {model.schedule: 1}
  - {model.schedule: 1-2-3-2-1}
