# An autoscaling cluster on AWS, for Ray's cluster launcher. Set the image and the region.
#
#   ray up deploy/launcher.yaml
#   ray exec deploy/launcher.yaml --tmux \
#       'skerry run /opt/skerry/configs/quickstart.toml --address auto --out /results/demo'
#   ray rsync-down deploy/launcher.yaml /results/demo .
#
# The launcher's security group allows only inbound SSH from outside the cluster.
cluster_name: skerry
auth_mode: token # `ray up` copies your token to every node, and generates one if you have none.
max_workers: 16
idle_timeout_minutes: 5

provider:
  type: aws
  region: us-west-2
  cache_stopped_nodes: true # `ray down` stops the head, and `ray up` restarts it with the results.

auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/skerry:0.3.0
  container_name: skerry
  head_run_options: ["--volume /home/ubuntu/results:/results"]

head_node_type: head
available_node_types:
  head:
    resources: { CPU: 2 } # A job starts on these two and requests more; the coordinator uses the other two.
    node_config:
      InstanceType: m7i.xlarge
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs:
            VolumeSize: 200
            DeleteOnTermination: false # The results persist after the head is terminated.
  worker:
    min_workers: 0
    max_workers: 16
    resources: {}
    node_config:
      InstanceType: m7i.4xlarge
      InstanceMarketOptions:
        MarketType: spot # The tasks of a reclaimed node are retried on other nodes.

initialization_commands:
  - mkdir -p /home/ubuntu/results
setup_commands: [] # The image has Ray and Skerry.
head_setup_commands:
  - pip install --user boto3
worker_setup_commands: []

head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --dashboard-host=127.0.0.1 --autoscaling-config=~/ray_bootstrap_config.yaml
worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
