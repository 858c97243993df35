# A cluster of your own machines, reached by SSH. Each needs Python 3.14, distrl and ray[default] in
# ~/distrl-venv. Put in their addresses, your user name and a key that they all accept, and start it:
#   ray up cluster/launcher.yaml
#   ray exec cluster/launcher.yaml 'distrl train dribbling-ddpg ray.address=auto collect.workers=8'
cluster_name: distrl
auth_mode: token  # `ray up` creates ~/.ray/auth_token if needed, and copies it to every node.

provider:
  type: local
  head_ip: 192.0.2.10
  worker_ips: [192.0.2.11, 192.0.2.12]

auth:
  ssh_user: robot
  # The head gets a copy, with which it starts the workers. Use a key that opens only these machines.
  ssh_private_key: ~/.ssh/distrl-cluster

min_workers: 2
max_workers: 2

# The launcher runs each command in a new shell that reads ~/.bashrc.
setup_commands:
  - >-
    grep -q distrl-venv ~/.bashrc ||
    echo 'export PATH=~/distrl-venv/bin:$PATH RAY_AUTH_MODE=token RAY_USAGE_STATS_ENABLED=0' >> ~/.bashrc

# `ray stop` ends every Ray on the machine, so these machines should serve this cluster alone.
head_start_ray_commands:
  - ray stop
  - ray start --head --port=6379 --autoscaling-config=~/ray_bootstrap_config.yaml

worker_start_ray_commands:
  - ray stop
  - ray start --address=$RAY_HEAD_IP:6379
