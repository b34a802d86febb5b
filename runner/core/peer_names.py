"""Our keys for what Stable-Baselines3, RL Zoo, Tianshou and CleanRL call by other names."""

from collections.abc import Collection

_FOR_ALL_ENVS = "trainer.step_per_collect, which counts the steps of all envs together"
_OURS = {
    "policy=NAME": "algo algorithm",
    "env=ID": "env_id task",
    "collector.num_envs": "n_envs num_envs training_num num_training_envs",
    "buffer.size": "buffer_size total_size",
    "buffer=hindsight, for HerReplayBuffer": "replay_buffer_class",
    "buffer.goals, with buffer=hindsight": "n_sampled_goal",
    "buffer.strategy, with buffer=hindsight": "goal_selection_strategy",
    "trainer.total_steps": "n_timesteps total_timesteps timesteps max_epoch max_epochs",
    "trainer.step_per_epoch": "epoch_num_steps eval_freq",
    _FOR_ALL_ENVS: "num_steps train_freq train_frequency",
    f"{_FOR_ALL_ENVS}. For n-step returns, it is policy.n_step": "n_steps",
    "trainer.step_per_collect": "collection_step_num_env_steps",
    "trainer.episode_per_collect": "collection_step_num_episodes",
    "trainer.update_per_step, the gradient steps for each env step": (
        "gradient_steps update_step_num_gradient_steps_per_sample"
    ),
    "trainer.repeat_per_collect": "n_epochs update_epochs update_step_num_repetitions",
    "trainer.warmup_steps": "learning_starts start_timesteps",
    "trainer.episode_per_test": "n_eval_episodes eval_episodes test_num test_step_num_episodes",
    "trainer.batch_size, the rows of one gradient step": "minibatch_size num_minibatches",
    "policy.lr": "learning_rate",
    "policy.gamma": "discount discount_factor",
    "policy.hidden_sizes": "net_arch",
    "policy.activation": "activation_fn",
    "policy.memory_size": "lstm_hidden_size",
    "policy.normalize_obs": "normalize",
    "policy.normalize_value": "return_scaling",
    "policy.normalize_advantage": "advantage_normalization norm_adv",
    "policy.n_step": "estimation_step n_step_return_horizon",
    "policy.target_update, which counts gradient steps": (
        "target_update_interval target_update_freq target_network_frequency"
    ),
    "policy.epsilon, as in policy.epsilon=lin_1_to_0.05_over_10%": (
        "exploration_fraction exploration_initial_eps exploration_final_eps eps_train eps_training"
    ),
    "policy.double": "is_double",
    "policy.exploration=sde": "use_sde",
    "policy.sde_period": "sde_sample_freq",
    "policy.exploration_std": "noise_std",
    "policy.dropped_quantiles": "top_quantiles_to_drop_per_net",
    "policy.clip": "clip_range eps_clip clip_coef",
    "policy.value_clip": "clip_range_vf",
    "policy.value_coef": "vf_coef",
    "policy.entropy_coef, or in SAC policy.alpha": "ent_coef",
    "policy.action_bound": "action_bound_method",
    "policy.deterministic_test": "deterministic_eval",
    "policy.policy_delay": "update_actor_freq policy_frequency",
    "policy.target_noise": "target_policy_noise policy_noise",
    "policy.target_noise_clip": "noise_clip",
    "policy.critic_steps": "optim_critic_iters n_critic_updates",
    "policy.step_size": "trust_region_size",
    "policy.num_critics": "n_critics",
    "policy.num_quantiles": "n_quantiles",
}
OURS = {name: ours for ours, names in _OURS.items() for name in names.split()}
_SECTIONS = ("", "policy", "trainer", "collector", "buffer")


def peer_hint(key: str, known: Collection[str] = ()) -> str | None:
    """Return a sentence with our key for a peer's name, unless a `known` key has that name too."""
    section, _, name = key.rpartition(".")
    is_known = any(other.rpartition(".")[2] == name for other in known)
    if name not in OURS or section not in _SECTIONS or is_known:
        return None
    return f"Here that is {OURS[name]}."
