"""Write an entry of an RL Zoo hyperparameter file as an experiment file."""

from pathlib import Path

from runner.cli import arguments
from runner.convert.defaults import ALGORITHMS
from runner.core.files import write_text, writing
from runner.terminal import console, plain


def main(words: list[str]) -> int:
    """Run `convert`, and return its exit status."""
    parser = arguments.Parser("convert", __doc__)
    parser.add_argument("file", metavar="FILE", help="RL Zoo's YAML file, such as ppo.yml")
    parser.add_argument("--policy", required=True, metavar="P", help=", ".join(ALGORITHMS))
    parser.add_argument("--env", required=True, metavar="ID", help="a Gymnasium id, or MODULE:ID")
    parser.add_argument(
        "--output",
        type=arguments.new_file_ending_in(".yaml", ".yml"),
        required=True,
        metavar="FILE",
        help="a new file, such as conf/experiment/NAME.yaml",
    )
    options = parser.parse_args(words)

    from runner.convert.conversion import convert

    conversion = convert(Path(options.file).expanduser(), options.policy, options.env)
    origin, *report = map(plain.printable, [conversion.origin, *conversion.report()])
    comments = [f"Converted from {origin}, with Stable-Baselines3's defaults.", *report]
    with writing(str(options.output), "Choose another --output."):
        write_text(options.output, conversion.experiment.text(comments))
    wrote = f"Wrote {plain.folder(options.output)}, from {origin}."
    plain.print_lines([wrote, *report, plain.printable(_how_to_train(options.output))])
    return 0


def _how_to_train(output: Path) -> str:
    folder, file = Path("conf/experiment").resolve(), output.resolve().with_suffix("")
    if file.is_relative_to(folder):
        return f"Train with: {console.command(f'experiment={file.relative_to(folder).as_posix()}')}"
    return (
        f"Move it to conf/experiment/, and train with: {console.command(f'experiment={file.name}')}"
    )
