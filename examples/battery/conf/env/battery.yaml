id: battery:Battery-v0
kwargs:
  prices: prices.csv
  split: train
