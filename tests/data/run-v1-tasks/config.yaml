# A dm_control task such as `walker-walk`, a Gymnasium id, `module:factory`, or a list.
task: [cartpole-balance, reacher-easy]
# The algorithm, whose own settings go under its name.
algorithm: tdmpc2
# A named set of defaults. `auto`: the published one if the learner has a GPU, else `small`.
preset: tiny
# Steps to collect, over all actors. A step is one decision.
steps: 32
# Updates to make with `data.offline`. `auto`: as many as the preset's steps would earn.
updates: 16
# Random steps first. `auto`: 5 episodes, 1,000, or 50 an environment; 0 with a data set.
warmup_steps: 16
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
  capacity: 1000000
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
  every: 2000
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

tdmpc2:
  # Width of the encoder's hidden layers.
  encoder_width: 8
  # Layers in the encoder.
  encoder_depth: 2
  # Of each image's encoder. `light` takes a fifteenth of the arithmetic.
  convolutions: light
  # Pixels by which training moves images at random, if their sides are at least 32.
  image_shift: 3
  # Width of the hidden layers of every other network.
  hidden_width: 8
  # Width of the latent state, a multiple of 8.
  latent_width: 8
  # Width of each task's embedding, in a run of several.
  embedding_width: 8
  # Members of the Q ensemble.
  q_heads: 2
  # Bins in which rewards and values are predicted.
  bins: 11
  # Dropout in the first layer of each Q head.
  dropout: 0.0
  # Steps in a training window and in a plan.
  horizon: 3
  # Predicted steps of a window on which the policy network trains. By default all.
  policy_horizon: 0
  # One, or one for each task. `auto`: the preset's, else one that suits the time limit.
  discount: 0.97
  # Windows in one update.
  batch_size: 4
  # Adam's learning rate.
  lr: 0.001
  # The encoder's learning rate, as a share of `lr`.
  encoder_lr_scale: 1.0
  # The norm to which gradients are clipped.
  max_grad_norm: 20.0
  # Each step of a window weighs this much of the step before.
  rho: 0.5
  # Weight of the latent prediction loss.
  consistency_weight: 20.0
  # Weight of the reward loss.
  reward_weight: 0.1
  # Weight of the Q loss.
  value_weight: 0.1
  # Weight of the termination loss, which starts with the first termination.
  termination_weight: 1.0
  # Weight of the loss that predicts action masks, with which a plan's later steps comply.
  legality_weight: 1.0
  # Weight of the policy's entropy bonus.
  entropy_weight: 1.0e-05
  # The same for discrete actions.
  choice_entropy_weight: 0.01
  # Weight of a penalty on the policy's squared mean before tanh. The paper has none.
  saturation_weight: 0.001
  # Weight of a loss that draws the policy network towards the actions in `data.path`.
  cloning_weight: 0.0
  # How far the target Q and the scale of Q values move in one update.
  tau: 0.05
  # Act by planning. `false` acts with the policy network alone.
  plan: true
  # Action sequences scored in each iteration.
  candidates: 48
  # How many of the candidates come from the policy network.
  policy_candidates: 8
  # The best candidates, to which the next iteration is fitted.
  elites: 6
  # Iterations of a plan. `auto`: the preset's, else 6, or 8 with 20 or more actions.
  iterations: 2
  # Elites are weighted by softmax(temperature × score).
  temperature: 0.5
  # The least spread of the candidates, and so of exploration.
  min_std: 0.05
  # The greatest spread of the candidates, with which each plan starts.
  max_std: 2.0
  # Added to a discrete branch's probabilities in all. About how often exploring is random.
  choice_floor: 0.1
  # A plan ends where termination is likelier than not, or is weighted by its chance to go on.
  survival: threshold
  # A plan's last value is the mean of two Q heads, less this times half their difference.
  disagreement_weight: 0.0
