# A dm_control task such as `walker-walk`, a Gymnasium id, or `module:factory`.
task: Pendulum-v1
# The algorithm, whose own settings go under its name.
algorithm: tdmpc2
# A named set of defaults. `auto`: the published one if the learner has a GPU, else `small`.
preset: tiny
# Steps to collect, over all actors. A step is one decision.
steps: 200
# Random steps first. `auto`: 5 episodes, 1,000, or 50 an environment; at most `steps`/2.
warmup_steps: 50
# Whichever side is ahead of this ratio waits. `free`: neither does.
updates_per_step: 0.5
# Seeds the networks, the environments, exploration and sampling.
seed: 0
# Stop training this long after the command started.
max_seconds: null
# Stop once an evaluation's mean reaches this. Its weights become the run's policy.
stop_at_return: null
# `inline` runs every role in turn in one process, and on a CPU repeats bit for bit.
runtime: inline
# `auto` starts eagerly and compiles on spare CPU time. `true` waits for the compiler.
compile: auto

env:
  # Passed to the factory, to `gymnasium.make`, or to the dm_control task.
  kwargs: {}
  # Frames in a step; their rewards are summed. `auto`: 2 for dm_control, else 1.
  action_repeat: 1
  # A time limit in steps, in place of the one that the task is registered with.
  max_steps: 30
  # How many of the latest observations the policy sees.
  frame_stack: 1
  # Give each environment a process, for simulators that are slow or cannot share one.
  subprocess: false

actors:
  # Actors, each a process.
  count: 1
  # Environments in each actor. One call of the policy serves them all.
  envs: 2
  # CPUs that Ray reserves for each, and its threads. `auto`: one thread, and none reserved.
  cpus: auto
  # The share of a GPU on which each plans. `auto`: equal shares of what the learner leaves.
  gpus: auto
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
  # Steps kept; the oldest go first. Each episode's first observation takes one place too.
  capacity: 1000000

eval:
  # Steps between evaluations. `auto`: 10 episodes' worth up to 5,000; more in long runs.
  every: 1000
  # Episodes in an evaluation. 0 turns evaluation off.
  episodes: 1
  # The most environments that an evaluation steps together.
  envs: 10
  # Where an evaluation episode is cut off. By default the time limit, or 1,000 without one.
  max_steps: null
  # Overrides of `env.kwargs` for evaluation.
  kwargs: {}

checkpoint:
  # Time between checkpoints, and so about the most that a crash can cost.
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
  # Width of the hidden layers of every other network.
  hidden_width: 8
  # Width of the latent state, a multiple of 8.
  latent_width: 8
  # Members of the Q ensemble.
  q_heads: 2
  # Bins in which rewards and values are predicted.
  bins: 5
  # Dropout in the first layer of each Q head.
  dropout: 0.0
  # Steps in a training window and in a plan.
  horizon: 3
  # `auto`: 1 - 5 / the episode's time limit, within [0.95, 0.995]; 0.99 without a limit.
  discount: 0.95
  # Windows in one update.
  batch_size: 8
  # Adam's learning rate.
  lr: 0.001
  # The encoder's learning rate, as a share of `lr`.
  encoder_lr_scale: 0.3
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
  # Weight of the policy's entropy bonus.
  entropy_weight: 1.0e-05
  # How far the target Q and the scale of Q values move in one update.
  tau: 0.03
  # Act by planning. `false` acts with the policy network alone.
  plan: true
  # Action sequences scored in each iteration.
  candidates: 64
  # How many of the candidates come from the policy network.
  policy_candidates: 8
  # The best candidates, to which the next iteration is fitted.
  elites: 8
  # Iterations of a plan. `auto`: the preset's, else 6, or 8 with 20 or more actions.
  iterations: 3
  # Elites are weighted by softmax(temperature × score).
  temperature: 0.5
  # The least spread of the candidates, and so of exploration.
  min_std: 0.05
  # The greatest spread of the candidates, with which each plan starts.
  max_std: 2.0
  # A plan ends where termination is likelier than not, or is weighted by its chance to go on.
  survival: threshold
