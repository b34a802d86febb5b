from helpers import SMALL, words

from runner.cli.main import main


def test_the_lines_name_the_metric_that_chooses_the_best(capsys):
    run = f"env=worlds:Reporting policy=dqn {SMALL} tracker=[] device=cpu trainer.total_steps=4"
    assert main(words(run, "trainer.best_metric=test/info/t")) == 0
    printed = capsys.readouterr().out
    assert "test 2  best test/info/t 2" in printed
    assert "Best test/info/t 2, at step 0, with a test return of 2." in printed
