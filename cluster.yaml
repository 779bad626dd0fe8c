# A pickrank cluster on AWS, for Ray's cluster launcher. docs/cluster.md has the steps.
#   ray up cluster.yaml
#   ray dashboard cluster.yaml   # an SSH tunnel to http://127.0.0.1:8265, for `pickrank submit`
cluster_name: pickrank
auth_mode: token

# ---- Set these, and the AMI, subnet and security group below. Every node gets them. ----
docker:
  image: YOUR_REGISTRY/pickrank:cuda  # built from the Dockerfile
  container_name: pickrank
  run_options:
    - --env MLFLOW_TRACKING_URI=http://YOUR_MLFLOW_SERVER:5000
    - --env PICKRANK_STORAGE=s3://YOUR_BUCKET/pickrank
    - --env NVIDIA_VISIBLE_DEVICES=all
    - --ulimit nofile=65536:65536
# ------------------------------------------

provider:
  type: aws
  region: us-east-1
  cache_stopped_nodes: false
  # No node has a public address, so run `ray up` from within the VPC or over a VPN.
  use_internal_ips: true
auth:
  ssh_user: ubuntu

max_workers: 12
idle_timeout_minutes: 5
head_node_type: head
available_node_types:
  head:
    # It runs the jobs' drivers, which read and calibrate. With no CPU to offer, it gets no worker.
    resources: {CPU: 0}
    node_config:
      InstanceType: m7i.2xlarge
      # Ubuntu with Docker, NVIDIA's container toolkit, and driver 580 or later. Ray's own is too old.
      ImageId: &image YOUR_AMI
      # An instance profile that may use the bucket, and for the head, start instances and pass
      # them the workers' role (iam:PassRole).
      IamInstanceProfile: {Name: pickrank-head}
      # The security group must admit SSH from you, and all traffic from itself.
      NetworkInterfaces: &private
        - {DeviceIndex: 0, SubnetId: YOUR_SUBNET, Groups: [YOUR_SECURITY_GROUP], AssociatePublicIpAddress: false}
      BlockDeviceMappings: &disk
        - {DeviceName: /dev/sda1, Ebs: {VolumeSize: 200, VolumeType: gp3}}
  training:
    min_workers: 0
    max_workers: 8
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g6.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      IamInstanceProfile: &worker {Name: pickrank-worker}
      NetworkInterfaces: *private
      BlockDeviceMappings: *disk
  serving:
    min_workers: 0
    max_workers: 4
    # Replicas that ask for `serving` stay off the spot machines.
    resources: {CPU: 4, serving: 4}
    node_config:
      InstanceType: c7i.xlarge
      ImageId: *image
      IamInstanceProfile: *worker
      NetworkInterfaces: *private
      BlockDeviceMappings: *disk

# The image has everything. Left out, these would take AWS's defaults, which install another Ray.
setup_commands: []
head_setup_commands: []
worker_setup_commands: []
# These run in each node's container. A second `ray up` finds the first one's Ray there.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --disable-usage-stats --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379 --disable-usage-stats
