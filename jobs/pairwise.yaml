# Pairwise DPO for logs in which about one pick in ten is a slip.
#   pickrank train picks.jsonl --name mine --recipe jobs/pairwise.yaml
# docs/training.md lists every key. `--set key=value` overrides one.
loss: robust
label_smoothing: 0.1  # the share of pairs taken to be the wrong way round
