# Full Gaussians against kernels of finite support, for SARSA on the kick (figure 4.16).
sweep: kick-sarsa-thesis
seeds: 15
agent.features.kind: [rbf, gaussian, epanechnikov, cosine, triangular]
