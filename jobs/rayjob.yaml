# One training run on Kubernetes, for KubeRay 1.6 or later. docs/cluster.md says how to make the secret.
#   kubectl apply -f jobs/rayjob.yaml
apiVersion: ray.io/v1
kind: RayJob
metadata:
  name: pickrank-train
spec:
  # With no hub access, add --encoder /models/encoder: a folder in the image or on a volume.
  entrypoint: pickrank train s3://YOUR_BUCKET/picks --name replies --workers 2 --gpu --promote
  shutdownAfterJobFinishes: true
  ttlSecondsAfterFinished: 300
  rayClusterSpec:
    rayVersion: "2.61.0"
    authOptions: {mode: token, secretName: pickrank}
    headGroupSpec:
      rayStartParams: {num-cpus: "0"}
      template:
        spec:
          containers:
            - name: head
              image: &image YOUR_REGISTRY/pickrank:cuda
              envFrom: &secret
                - secretRef: {name: pickrank}
              resources:
                limits: {cpu: "4", memory: 16Gi}
    workerGroupSpecs:
      - groupName: training
        replicas: 2
        minReplicas: 2
        maxReplicas: 2
        rayStartParams: {}
        template:
          spec:
            containers:
              - name: worker
                image: *image
                envFrom: *secret
                resources:
                  limits: {cpu: "4", memory: 16Gi, nvidia.com/gpu: "1"}
