description: How many channels style recomposition changes in SCTransNet, and how much (S²CPNet paper, Table V)
# tau is the fraction of the channels that are restyled, and lambda is the weight of the original features in them.
set:
  model.name: s2cp-sctransnet
# After the paper's values, tau varies at lambda = 0, and lambda varies at tau = 0.3.
rows:
  - {model.ssr.tau: 0.3, model.ssr.lambda: 0.3}
  - {model.ssr.tau: 0.2, model.ssr.lambda: 0}
  - {model.ssr.tau: 0.3, model.ssr.lambda: 0}
  - {model.ssr.tau: 0.4, model.ssr.lambda: 0}
  - {model.ssr.tau: 0.5, model.ssr.lambda: 0}
  - {model.ssr.tau: 0.3, model.ssr.lambda: 0.1}
  - {model.ssr.tau: 0.3, model.ssr.lambda: 0.2}
  - {model.ssr.tau: 0.3, model.ssr.lambda: 0.4}
  - {model.ssr.tau: 0.3, model.ssr.lambda: 0.5}
