description: MSHNet with and without S²CPNet's three cross-domain modules
set:
  train.steps: 500
rows:
  - {model.name: mshnet}
  - {model.name: s2cp-mshnet}
