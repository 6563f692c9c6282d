description: The width, depth and dilation growth of the custom model in dilated.py
set:
  model.name: dilated.py:build
search:
  model.width: [8, 16, 32]
  model.depth: {low: 2, high: 5}
  model.growth: [1, 2]
