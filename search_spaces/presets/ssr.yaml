description: Which channels and stages selective style recomposition (SSR) changes in MSHNet, and how much
# tau is the fraction of the channels that are restyled, and lambda is the weight of the original features in them.
set:
  model.name: s2cp-mshnet
search:
  model.ssr.tau: {low: 0.05, high: 1, step: 0.05}
  model.ssr.lambda: {low: 0, high: 1, step: 0.1}
  model.ssr.ranking: [variance, mean]
  model.ssr.stages: [1, 2, 1+2, 1+2+3]
# The first trial has the paper's tau = 0.3 and lambda = 0.3. The second has lambda = 1, which disables SSR.
start:
  - model.ssr.lambda: 1
