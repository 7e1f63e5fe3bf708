site_name: planfleet
theme: readthedocs
markdown_extensions: [tables, fenced_code]
validation:
  omitted_files: warn
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - How to:
      - how-to/install.md
      - how-to/environments.md
      - how-to/train-and-evaluate.md
      - how-to/when-it-does-not-learn.md
      - how-to/resume.md
      - how-to/rendering.md
      - how-to/export.md
      - how-to/smooth-actions.md
      - how-to/cluster.md
      - how-to/fine-tuning.md
      - how-to/data.md
      - how-to/multitask.md
      - how-to/plots.md
      - how-to/callbacks.md
      - how-to/world-model.md
      - how-to/change-the-method.md
      - how-to/change-the-code.md
  - Concepts:
      - concepts/architecture.md
      - concepts/faults.md
      - concepts/acceleration.md
      - concepts/tdmpc2.md
      - concepts/planet.md
      - concepts/sac.md
      - concepts/ppo.md
      - concepts/actor-critic.md
      - concepts/glossary.md
  - Reference:
      - reference/commands.md
      - reference/settings.md
      - reference/python.md
      - reference/methods.md
      - reference/tasks.md
      - reference/spaces.md
      - reference/metrics.md
      - reference/run-folder.md
      - reference/onnx.md
  - performance.md
