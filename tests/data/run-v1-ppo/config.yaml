# A dm_control task such as `walker-walk`, a Gymnasium id, `module:factory`, or a list.
task: CartPole-v1
# The algorithm, whose own settings go under its name.
algorithm: ppo
# A named set of defaults. `auto`: the published one if the learner has a GPU, else `small`.
preset: tiny
# Steps to collect, over all actors. A step is one decision.
steps: 32
# Updates to make with `data.offline`. `auto`: as many as the preset's steps would earn.
updates: 32
# Random steps first. `auto`: 5 episodes, 1,000, or 50 an environment; 0 with a data set.
warmup_steps: 0
# Whichever side is ahead of this ratio waits. `free`: neither does.
updates_per_step: 1.0
# Seeds the networks, the environments, exploration and sampling.
seed: 0
# Stop training this long after the command started.
max_seconds: null
# Stop once an evaluation's mean reaches this. Its weights become the run's policy.
stop_at_return: null
# A run folder or a policy file to fine-tune. Its settings become the defaults.
init_from: null
# `inline` runs every role in turn in one process, and on a CPU repeats bit for bit.
runtime: inline
# `auto`: fused kernels on a CPU; on a GPU, CUDA graphs once ready. `true` waits for them.
compile: auto

env:
  # Passed to the factory, to `gymnasium.make`, or to the dm_control task.
  kwargs: {}
  # Frames in a step; their rewards are summed. `auto`: 2 for dm_control and Meta-World, or 1.
  action_repeat: 1
  # A time limit in steps, in place of the one that the task is registered with.
  max_steps: 10
  # The environment's own observation, a rendered picture of it, or both.
  obs: state
  # The height and width of that picture.
  image_size: 64
  # The number or name of the MuJoCo camera that renders. By default the task's usual one.
  camera: null
  # The parts of a nested observation to use, such as `[wrist, arm.joints]`. By default all.
  keys: null
  # Parts that only a critic reads. They are used whether or not `keys` names them.
  privileged_keys: null
  # Latest observations that a policy sees. `auto`: the preset's, 3 if `obs` renders, or 1.
  frame_stack: 1
  # Normalise Boxes but images. `true`: by running statistics. `fixed`: by the next two keys.
  normalize: false
  # A number or a list for each part, by name. By default the middle of its bounds.
  obs_mean: {}
  # Likewise. By default half the distance between its bounds.
  obs_std: {}
  # Multiplies the rewards that are learned from. Those that are stored and logged stay raw.
  reward_scale: 1.0
  # Clips the scaled rewards to within ± this.
  reward_clip: null
  # Give each environment a process, for simulators that are slow or cannot share one.
  subprocess: false

actors:
  # Actors, each a process.
  count: 1
  # Environments in each actor. `auto`: 4, a multiple of the tasks, or a VectorEnv's own size.
  envs: 2
  # CPUs that Ray reserves for each, and its threads. `auto`: one thread, and none reserved.
  cpus: auto
  # The share of a GPU on which each plans. `auto`: equal shares of what the learner leaves.
  gpus: auto
  # Of their matrix products. `int8` (CPUs) and `bfloat16` are approximate, for wide models.
  precision: float32
  # Custom Ray resources that each needs, and the evaluator too.
  resources: {}
  # Silence after which one, or the evaluator, is replaced. Start-up and pacing do not count.
  timeout_seconds: 120.0

learner:
  # `auto`: a GPU if there is one. With `cpu`, no role takes a GPU unless told to.
  device: cpu
  # Its share of a GPU. `auto`: a whole one of several, or an equal share of the only one.
  gpus: auto

replay:
  # Steps kept, and each episode's first observation. `auto`: 1M or fewer, and any data set.
  capacity: 180
  # Mirror half of each batch's windows, by the symmetry that the task declares.
  symmetry: false
  # Random changes to the images that an encoder is trained on, in this order.
  augment: []

data:
  # Minari data sets, each an id or a folder. Unless told otherwise, replay starts with them.
  path: []
  # Learn from them alone, with no actors, for `updates` updates.
  offline: false
  # Above 0 they are demonstrations: never evicted, and this share of each batch.
  demo_share: 0.0
  # Updates on them before the first step. `auto`: what their steps earn, up to 10,000 steps.
  first_updates: 0

eval:
  # Steps between evaluations. `auto`: 10 episodes' worth up to 5,000 a task, or more.
  every: 1000
  # Episodes in an evaluation. 0 turns evaluation off.
  episodes: 1
  # The most environments that an evaluation steps together.
  envs: 10
  # Where an evaluation episode is cut off. By default the time limit, or 1,000 without one.
  max_steps: null
  # Overrides of `env.kwargs` for evaluation.
  kwargs: {}
  # Show each evaluation's first episode in TensorBoard. `auto`: if images are observed.
  video: false

checkpoint:
  # The most time between checkpoints, and so about the most that a crash can cost.
  every_seconds: 60.0
  # How many are kept. They share replay's files.
  keep: 3

ray:
  # A running cluster. By default `RAY_ADDRESS`, or else a private Ray on this machine.
  address: null
  # Send the folder of a `module:factory` task to a cluster's nodes.
  ship_code: true
  # How long to wait for nodes that are missing. `auto`: 900 under an autoscaler, else 0.
  wait_seconds: auto

ppo:
  # Of the actor's hidden layers.
  actor_widths: [8]
  # Of each critic's hidden layers.
  critic_widths: [8]
  # After each hidden layer.
  activation: tanh
  # The parts of the observation that critics read. By default all.
  critic_keys: null
  # Features to which each image is encoded.
  image_width: 64
  # What the actor, and apart from it the critics, remember an episode with.
  memory: transformer
  # Its width, a multiple of 8.
  memory_width: 8
  # Steps that a memory is trained along.
  sequence_steps: 4
  # The latest steps that a transformer attends to.
  attention_steps: 3
  # A transformer's depth.
  attention_blocks: 1
  # Of rewards, for each step.
  discount: 0.99
  # Adam's learning rate.
  lr: 0.001
  # What `lr` moves to over the run, linearly. By default it stays.
  lr_end: null
  # The norm to which gradients are clipped.
  max_grad_norm: 0.5
  # The actor also imitates `data.path`, at first with this share of its learning rate.
  cloning_weight: 0.5
  # The share of the run over which that falls to zero.
  cloning_span: 1.0
  # Steps in one update, over all actors. `auto`: 2,048, or 16 for each environment.
  rollout_steps: 16
  # Steps in a minibatch. `auto`: the preset's, else 64, or half a step for each environment.
  batch_size: 16
  # Passes over each rollout.
  epochs: 2
  # Updates by which a rollout's weights may trail. Above 0, acting and learning overlap.
  max_policy_lag: 0
  # How far advantages trust later rewards over values.
  gae_lambda: 0.95
  # The ε by which an action's chance may change before its gradient ends.
  clip: 0.2
  # What `clip` moves to over the run.
  clip_end: null
  # Clip changes of the value by ε too. That suits only returns of about 1.
  clip_value: false
  # Weight of the value's squared error.
  value_weight: 0.5
  # Weight of the entropy, which is summed over an action's parts.
  entropy_weight: 0.0
  # What `entropy_weight` moves to over the run.
  entropy_weight_end: null
  # The spread of continuous actions at first, for a range of -1 to 1. Training scales it.
  initial_std: 1.0
  # Adapt the learning rate, to keep the divergence from a rollout's policy near this.
  target_kl: null
