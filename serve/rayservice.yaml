# The server on Kubernetes, for KubeRay 1.6 or later. docs/cluster.md says how to make the secret.
#   kubectl apply -f serve/rayservice.yaml
apiVersion: ray.io/v1
kind: RayService
metadata:
  name: pickrank
spec:
  serveConfigV2: |
    http_options:
      host: 0.0.0.0  # For the Service to reach it. The secret's PICKRANK_API_KEY guards it.
      port: 8000
    applications:
      - name: pickrank
        import_path: pickrank.serving.deployment:build_app
        args:
          model: replies
          min_replicas: 2
          max_replicas: 12
  rayClusterConfig:
    rayVersion: "2.61.0"
    authOptions: {mode: token, secretName: pickrank}
    enableInTreeAutoscaling: true
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_REGISTRY/pickrank:cpu
              envFrom: &secret
                - secretRef: {name: pickrank}
              resources:
                limits: {cpu: "2", memory: 8Gi}
    workerGroupSpecs:
      - groupName: serving
        replicas: 1
        minReplicas: 1
        maxReplicas: 4
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *secret
                resources:
                  limits: {cpu: "4", memory: 8Gi}
