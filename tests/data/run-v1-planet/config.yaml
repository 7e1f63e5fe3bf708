# A dm_control task such as `walker-walk`, a Gymnasium id, `module:factory`, or a list.
task: cartpole-balance
# The algorithm, whose own settings go under its name.
algorithm: planet
# A named set of defaults. `auto`: the published one if the learner has a GPU, else `small`.
preset: tiny
# Steps to collect, over all actors. A step is one decision.
steps: 12
# Updates to make with `data.offline`. `auto`: as many as the preset's steps would earn.
updates: 6
# Random steps first. `auto`: 5 episodes, 1,000, or 50 an environment; 0 with a data set.
warmup_steps: 6
# Whichever side is ahead of this ratio waits. `free`: neither does.
updates_per_step: 0.5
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
  action_repeat: 2
  # A time limit in steps, in place of the one that the task is registered with.
  max_steps: 4
  # The environment's own observation, a rendered picture of it, or both.
  obs: both
  # The height and width of that picture.
  image_size: 32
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
  capacity: 646830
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

planet:
  # Width of the deterministic state h, a multiple of 8.
  belief_width: 8
  # Width of the stochastic state s.
  state_width: 4
  # Width of every hidden layer that is no convolution.
  hidden_width: 8
  # Of each image's encoder and decoder.
  convolutions: light
  # Bits that images of 32 × 32 or more keep, with noise in place of the rest. `null`: all.
  bit_depth: null
  # Steps in a training window, which has one more observation.
  window_steps: 3
  # Windows in one update.
  batch_size: 2
  # Adam's learning rate.
  lr: 0.001
  # The norm to which gradients are clipped.
  max_grad_norm: 1000.0
  # Weight of half the squared error of images, summed over their values in [-0.5, 0.5].
  image_weight: 10.0
  # The same for the other parts of the observation.
  vector_weight: 100.0
  # The same for the reward.
  reward_weight: 10.0
  # Weight of the divergence of the posterior from the prior.
  kl_weight: 1.0
  # A step's divergence costs nothing up to this.
  free_nats: 0.5
  # Weight of the loss that predicts terminations, which starts with the first.
  continuation_weight: 1.0
  # Learn the value of the stored actions, and score a plan's last action by it.
  value: true
  # Weight of the value's squared error, in units of a reward: (1 - `discount`) × value.
  value_weight: 1.0
  # Let that loss shape the state too.
  value_trains_model: false
  # Of values, and of the rewards in a plan that ends in one.
  discount: 0.95
  # How far the target value moves in one update.
  tau: 0.05
  # Steps in a plan.
  horizon: 4
  # Iterations of a plan.
  iterations: 3
  # Action sequences scored in each iteration.
  candidates: 64
  # The best candidates, to which the next iteration is fitted.
  elites: 8
  # Centre a plan's first candidates on the rest of the last plan, and not on zero.
  warm_start: true
  # A plan draws its states from the prior. `false` takes their means.
  sample_states: false
  # The spread of the noise that is added to actions in training.
  explore_std: 0.3
  # Added to a discrete branch's probabilities in all. About how often exploring is random.
  choice_floor: 0.1
