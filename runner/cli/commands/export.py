"""Write a run's best agent as one file that runs without the runner."""

from runner.cli import arguments
from runner.launch.saved import SavedRun
from runner.terminal import console


def main(words: list[str]) -> int:
    """Run `export`, and return its exit status."""
    parser = arguments.Parser("export", __doc__)
    parser.add_run()
    parser.add_argument(
        "--output",
        type=arguments.new_file_ending_in(".onnx", ".pt2"),
        required=True,
        metavar="FILE",
        help=".onnx for ONNX, or .pt2 for a torch.export program",
    )
    parser.add_argument("--agent", metavar="NAME", help="in a game, the agent that it is to play")
    options = parser.parse_args(words)
    run = SavedRun.find(options.run)

    from runner.deploy.export import export

    exported, say = export(run, options.output, options.agent), console.out.print
    count = len(next(iter(exported.outputs.values())))
    say(
        f"Wrote {options.output}. On {count} observations, its actions differ from "
        f"the agent's by at most {exported.error:.2g}."
    )
    for side, arrays in (("Input", exported.inputs), ("Output", exported.outputs)):
        for name, array in arrays.items():
            shape = ", ".join(["batch", *map(str, array.shape[1:])])
            say(f"{side + ':':<9}{name}, {array.dtype} [{shape}]")
    if "next_state" in exported.outputs:
        say("The state is zeros at the start of an episode, and then the last step's next_state.")
    if exported.takes_reward:
        say("The reward is 0 at the start of an episode, and then the last step's.")
    if exported.outside:
        say(f"Left outside the file, for you to do in this order: {'; '.join(exported.outside)}.")
    else:
        say("It takes the env's own observations, and answers with the env's own actions.")
    return 0
