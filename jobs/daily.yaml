# The daily job: continue the champion on what people picked, and promote it if it is no worse.
#   pickrank train feedback:replies --name replies --from replies --recipe jobs/daily.yaml --promote
split: time  # The newest lists are the test, and no earlier version has seen them.
position_bias: 1  # Position k is looked at 1/k as often as the first. 0 if people read every result.
