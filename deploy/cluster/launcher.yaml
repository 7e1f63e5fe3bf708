# For Ray's cluster launcher, on AWS. Set the Docker image, the region and the ImageId, then:
#   ray up launcher.yaml
#   ray exec launcher.yaml --tmux 'planfleet train task=walker-walk learner.device=cuda \
#       ray.address=auto run_dir=/runs/walker resume=auto'
# The run is on the head's disk. Fetch it with `ray rsync-down` before `ray down`.
cluster_name: planfleet
auth_mode: token
max_workers: 4
idle_timeout_minutes: 10

provider:
  type: aws
  region: us-west-2
auth:
  ssh_user: ubuntu

docker:
  image: registry.example.com/planfleet:latest
  container_name: planfleet
  head_run_options: ["--volume", "/home/ubuntu/runs:/runs"]
initialization_commands:
  - mkdir -p /home/ubuntu/runs
setup_commands: []  # The image has everything.
head_setup_commands:
  - pip install --user boto3  # For the autoscaler.

head_node_type: head
available_node_types:
  head:
    resources: {CPU: 0}  # It runs the driver and no role.
    node_config:
      InstanceType: m6i.xlarge
      # An Ubuntu image of your region with Docker, NVIDIA's container toolkit and driver 580 or
      # later, such as the newest Deep Learning Base GPU AMI. Ray's own choice predates CUDA 13.
      ImageId: &image ami-00000000000000000
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
  gpu:
    min_workers: 0
    max_workers: 4
    resources: {CPU: 8, GPU: 1}
    node_config:
      InstanceType: g5.2xlarge
      ImageId: *image
      InstanceMarketOptions: {MarketType: spot}
      BlockDeviceMappings:
        - DeviceName: /dev/sda1
          Ebs: {VolumeSize: 200}
