# The daily job: continue the champion on its first data and on what people have picked since, and
# promote the result if it is no worse.
#   pickrank train picks.jsonl feedback:replies --name replies --from replies \
#     --recipe jobs/daily.yaml --promote
split: auto  # Each list keeps its split from day to day, and the first data needs no timestamps.
position_bias: auto  # Estimated from traffic that explores. It is 0 if the log cannot show it.
