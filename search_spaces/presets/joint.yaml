description: RFONet's schedule, size and operator, S²CPNet's three cross-domain modules, and the learning rate
search:
  model.schedule:
    families: [v, w, ascending, descending, constant, free]
    depths: [1, 2, 3]
    free_levels: [0, 1, 2, 3]
    free_length: 3
  model.stages: [2, 3, 4]
  model.channels: [8, 12, 16, 24, 32]
  model.blocks: [1, 2, 3]
  model.operator: [convolution, deformable, rfaconv, attention]
  model.prm: [false, true]
  model.oam: [false, true]
  model.ssr: [false, true]
  model.ssr.tau: {low: 0.1, high: 0.6, step: 0.1, when: {model.ssr: true}}
  model.ssr.lambda: {low: 0, high: 0.9, step: 0.1, when: {model.ssr: true}}
  train.lr: {low: 5e-3, high: 5e-2, log: true}
