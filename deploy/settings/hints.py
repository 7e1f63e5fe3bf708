"""What to say about a key that is no setting."""

import difflib
from collections.abc import Collection

from planfleet.algorithms.registry import ALGORITHMS
from planfleet.common.errors import nearest

_AUTHORS = {
    "model_size": "preset=5m, or 1m, 19m, 48m or 317m",
    "mpc": "tdmpc2.plan",
    "num_samples": "tdmpc2.candidates",
    "num_elites": "tdmpc2.elites",
    "num_pi_trajs": "tdmpc2.policy_candidates",
    "num_q": "tdmpc2.q_heads",
    "num_bins": "tdmpc2.bins",
    "num_enc_layers": "tdmpc2.encoder_depth",
    "num_channels": "tdmpc2.convolutions",
    "enc_dim": "tdmpc2.encoder_width",
    "mlp_dim": "tdmpc2.hidden_width",
    "latent_dim": "tdmpc2.latent_width",
    "task_dim": "tdmpc2.embedding_width",
    "enc_lr_scale": "tdmpc2.encoder_lr_scale",
    "grad_clip_norm": "tdmpc2.max_grad_norm",
    **{
        f"{term}_coef": f"tdmpc2.{term}_weight"
        for term in ("reward", "value", "termination", "consistency", "entropy")
    },
    **dict.fromkeys(["discount_denom", "discount_min", "discount_max"], "tdmpc2.discount"),
    **dict.fromkeys(["exp_name", "work_dir"], "run_dir"),
    "buffer_size": "replay.capacity",
    "seed_steps": "warmup_steps",
    "data_dir": "data.path",
    "eval_episodes": "eval.episodes",
    "eval_freq": "eval.every",
    "save_video": "eval.video",
    "episode_length": "env.max_steps",
    "tasks": "task=a,b",
    **dict.fromkeys(["enable_wandb", "wandb_project"], "wandb.project"),
    "wandb_entity": "wandb.entity",
}
"""The keys of the TD-MPC2 authors' config.yaml that have other names here."""
_AUTHORS_ALONE = {
    **dict.fromkeys(["episodic", "multitask"], "it follows from the task"),
    **dict.fromkeys(
        ["vmin", "vmax", "log_std_min", "log_std_max", "simnorm_dim"], "it has the paper's value"
    ),
    **dict.fromkeys(["save_csv", "save_agent"], "metrics and the policy are always saved"),
    "wandb_silent": "W&B prints nothing",
}


def for_unknown(key: str, keys: Collection[str], is_group: bool) -> str:
    group, _, name = key.rpartition(".")
    if group in ("", "tdmpc2") and name in _AUTHORS_ALONE:
        return f"The TD-MPC2 authors' code has it, but here {_AUTHORS_ALONE[name]}."
    if group in ("", "tdmpc2") and name in _AUTHORS:
        return f"Did you mean {_AUTHORS[name]}?"
    if is_group:
        return f"Did you mean {nearest(key, {own.partition('.')[0] for own in keys})}?"
    keys = [
        own for own in keys if group or not own.startswith("rewards.") or own.endswith("strength")
    ]
    if same_name := [own for own in keys if own.endswith(f".{name}")]:
        # Such as lr, which each algorithm has.
        return f"Did you mean {nearest(key, same_name) if group else ' or '.join(same_name)}?"
    # An algorithm's key is only suggested for one under its name, or for a close spelling.
    close = difflib.get_close_matches(name, {own.rpartition(".")[2] for own in keys}, 1, 0.8)
    if close and not group:
        return f"Did you mean {' or '.join(k for k in keys if k.rpartition('.')[2] == close[0])}?"
    others = ALGORITHMS.keys() - {nearest(group, ALGORITHMS) if group else ""}
    return f"Did you mean {nearest(key, [k for k in keys if k.partition('.')[0] not in others])}?"
