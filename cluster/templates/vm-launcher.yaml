# For `ray up`, on AWS. Replace the region, the image and the two instance profiles. See docs/clusters.md.
cluster_name: orchestrator
max_workers: 4
idle_timeout_minutes: 5
provider:
  type: aws
  region: us-east-1
auth:
  ssh_user: ubuntu
docker:
  image: my-registry/orchestrator:latest
  container_name: orchestrator
  run_options:
    - --env RAY_AUTH_MODE=token
file_mounts:
  ~/.ray/auth_token: ~/.ray/auth_token
head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # the head runs the driver, and no trials
    node_config:
      InstanceType: m6i.xlarge
      IamInstanceProfile: {Name: my-head-profile}  # must be allowed to start instances and to write to the bucket
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 4, GPU: 1}
    node_config:
      InstanceType: g5.xlarge
      IamInstanceProfile: {Name: my-worker-profile}  # must be allowed to write to the bucket
      InstanceMarketOptions: {MarketType: spot}  # the trials on a preempted node lose at most 30 s
setup_commands: []
head_setup_commands:
  - pip install --user boto3
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --disable-usage-stats --autoscaling-config="$HOME/ray_bootstrap_config.yaml"
worker_start_ray_commands:
  - ray stop
  - ray start --address="$RAY_HEAD_IP:6379"
