"""An entry's `policy` and `policy_kwargs`: the layers, the memory and the optimizer."""

import math
from typing import Any

from runner.convert.defaults import ZooAlgorithm
from runner.convert.entry import ZooSettings
from runner.convert.experiment import Experiment
from runner.core.settings import Count, Fraction, NonNegative, Positive

_ACTIVATIONS = {
    "ReLU": "relu",
    "Tanh": "tanh",
    "ELU": "elu",
    "GELU": "gelu",
    "SiLU": "silu",
    "LeakyReLU": "leaky_relu",
    "Mish": "mish",
}
_OPTIMIZERS = {name: name for name in ("Adam", "AdamW", "RMSprop", "RMSpropTFLike", "SGD")}
_KINDS = {
    f"{kind}{memory}Policy": kind
    for kind in ("Mlp", "Cnn", "MultiInput")
    for memory in ("", "Lstm")
}
_EXTRACTORS = {"FlattenExtractor": "Mlp", "NatureCNN": "Cnn", "CombinedExtractor": "MultiInput"}
_Sizes = list[Count]


def convert_networks(
    entry: ZooSettings, kwargs: ZooSettings, algorithm: ZooAlgorithm, experiment: Experiment
) -> None:
    """Set the sizes and the activation of the actor and the critics."""
    kind = entry.take("policy", str, "MlpPolicy")
    if kind not in _KINDS:
        entry.leave_out("policy", f"Only {', '.join(_KINDS)} can be converted.")
    kind = kwargs.choose("features_extractor_class", _EXTRACTORS, _KINDS.get(kind, "Mlp"))
    usual = "tanh" if algorithm.is_on_policy else "relu"
    activation = kwargs.choose("activation_fn", _ACTIVATIONS, usual)
    actor, critic = _net_arch(kwargs, algorithm, has_cnn=kind == "Cnn")
    kwargs.only("normalize_images", True, "Images of bytes are always scaled to [0, 1].")
    if algorithm.is_on_policy:
        kwargs.only("ortho_init", True, "These networks always start orthogonal.")
    shares = algorithm.critic_key and kwargs.take(
        "share_features_extractor", bool, algorithm.is_on_policy
    )
    extractor = kwargs.section("features_extractor_kwargs")
    if kind == "Cnn":
        # Their extractor ends in a ReLU layer, where our encoder ends with the convolutions.
        width = extractor.take("features_dim", Count, 512)
        is_whole = not actor and not critic and "policy.memory" not in experiment.settings
        activation = activation if actor or critic else "relu"
        actor, critic = [width, *actor], [width, *critic]
        _share_cnn(entry, algorithm, experiment, shares=bool(shares), is_whole=is_whole)
    experiment.set("policy", hidden_sizes=actor, activation=activation)
    if algorithm.critic_key and (critic != actor or algorithm.policy == "crossq"):
        experiment.set("policy", critic_hidden_sizes=critic)


def _net_arch(
    kwargs: ZooSettings, algorithm: ZooAlgorithm, *, has_cnn: bool
) -> tuple[list[int], list[int]]:
    """Return the hidden sizes of the actor, and of the critics."""
    actor, critic = algorithm.net_arch, algorithm.critic_net_arch or algorithm.net_arch
    if has_cnn and algorithm.cnn_net_arch is not None:
        actor = critic = algorithm.cnn_net_arch
    given = kwargs.raw("net_arch")
    if isinstance(given, list) and len(given) == 1 and isinstance(given[0], dict):
        [given] = given  # as it was written before Stable-Baselines3 1.8
    if isinstance(given, dict) and (key := algorithm.critic_key):
        if not algorithm.is_on_policy and not {"pi", key} <= set(given):
            raise kwargs.refusal("net_arch", f"it needs both pi and {key}")
        parts = kwargs.nested("net_arch", {"pi": [], key: [], **given})
        return parts.take("pi", _Sizes, actor), parts.take(key, _Sizes, critic)
    sizes = kwargs.take("net_arch", _Sizes | None, None)
    return (actor, critic) if sizes is None else (sizes, sizes)


def _share_cnn(
    entry: ZooSettings,
    algorithm: ZooAlgorithm,
    experiment: Experiment,
    *,
    shares: bool,
    is_whole: bool,
) -> None:
    """Share the convolutions, or if `is_whole` the layer after them too."""
    if shares and algorithm.policy == "trpo":
        entry.approximate("policy", "The actor and the critic do not share their convolutions.")
    elif shares and is_whole:
        experiment.set("policy", shared_trunk=True)
    elif algorithm.critic_key and not is_whole:
        experiment.set("policy", shared_encoder=shares)
        how = "The layer after the convolutions is each network's first hidden layer here."
        entry.approximate("policy", how)


def convert_memory(kwargs: ZooSettings, steps: int, experiment: Experiment) -> None:
    """Give the networks an LSTM, which is unrolled for `steps`."""
    size = kwargs.take("lstm_hidden_size", Count, 256)
    experiment.set("policy", memory="lstm", memory_size=size, memory_inputs=[])
    remark = "the least of n_steps, batch_size and 1,024"
    experiment.derive("policy.sequence_length", min(steps, 1024), remark)
    kwargs.only("n_lstm_layers", 1, "The memory has one layer.")
    for name, value in (("shared_lstm", False), ("enable_critic_lstm", True)):
        kwargs.only(name, value, "The critic has a memory of its own.")


def convert_optimizer(
    entry: ZooSettings, kwargs: ZooSettings, algorithm: ZooAlgorithm, experiment: Experiment
) -> None:
    """Set the optimizer, with the arguments that the algorithm gives it unasked."""
    name = kwargs.choose("optimizer_class", _OPTIMIZERS, "Adam")
    fixed: dict[str, Any] | None = None  # these replace the entry's own
    if algorithm.policy == "a2c":
        uses_rms_prop = entry.take("use_rms_prop", bool, True)
        eps = entry.take("rms_prop_eps", Positive, 1e-5)
        if uses_rms_prop and "optimizer_class" not in kwargs:
            name, fixed = "RMSprop", {"eps": eps}
    elif algorithm.policy == "qrdqn" and "optimizer_class" not in kwargs:
        fixed = {"eps": 0.01 / experiment.settings["trainer.batch_size"]}
    if fixed is not None:
        kwargs.only("optimizer_kwargs", None, "Without optimizer_class, RL Zoo ignores it too.")
        given = kwargs.nested("optimizer_kwargs", fixed)
    elif kwargs.raw("optimizer_kwargs") is None and name in algorithm.optimizer_kwargs:
        given = kwargs.nested("optimizer_kwargs", algorithm.optimizer_kwargs[name])
    else:
        given = kwargs.section("optimizer_kwargs")
    rule, arguments = _optimizer(name, given)
    if name == "RMSpropTFLike":
        arguments["eps"] = math.sqrt(arguments["eps"])
        how = "It is plain RMSprop, whose eps lies outside the root, with the root of eps."
        kwargs.approximate("optimizer_class", how)
    experiment.set("policy", optimizer=rule, optimizer_kwargs=arguments)


def _optimizer(name: str, given: ZooSettings) -> tuple[str, dict[str, Any]]:
    """Return our name and arguments for one of torch's optimizers."""
    if name != "AdamW":
        given.only("weight_decay", 0, "Only AdamW's kind of weight decay exists here.")
    if name == "SGD":
        return "sgd", {"momentum": given.take("momentum", Fraction, 0)}
    eps = given.take("eps", Positive, 1e-8)
    if name.startswith("RMSprop"):
        return "rmsprop", {"alpha": given.take("alpha", Fraction, 0.99), "eps": eps}
    betas = given.take("betas", tuple[Fraction, Fraction], (0.9, 0.999))
    decay = given.take("weight_decay", NonNegative, 0.01) if name == "AdamW" else 0
    return "adam", {"betas": list(betas), "eps": eps} | ({"weight_decay": decay} if decay else {})
