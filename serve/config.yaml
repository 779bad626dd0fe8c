# For a Ray cluster of your own, whose nodes have pickrank. `pickrank serve MODEL` needs none.
#   serve run serve/config.yaml
#   serve deploy serve/config.yaml --address http://HEAD:8265
http_options:
  # HAProxy reaches the replicas on other nodes at this host. The server starts only if the nodes
  # have PICKRANK_API_KEY, or `args` has `no_auth: true`, or the host is 127.0.0.1.
  host: 0.0.0.0
  port: 8000
applications:
  - name: pickrank
    import_path: pickrank.serving.deployment:build_app
    args:  # docs/serving.md lists them all.
      model: digits  # NAME, NAME@alias, NAME/VERSION or a bundle folder
      min_replicas: 1
      max_replicas: 4
    # On the cluster of cluster.yaml, this keeps the server off the spot machines:
    # deployments:
    #   - name: ranker
    #     ray_actor_options: {num_cpus: 1, resources: {serving: 1}}
    #   - name: encoder
    #     ray_actor_options: {num_cpus: 1, resources: {serving: 1}}
    #   - name: coordinator
    #     ray_actor_options: {num_cpus: 0, resources: {serving: 0.01}}
