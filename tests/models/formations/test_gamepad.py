import ast
import inspect

from squadsense_models.formations import gamepad


def test_it_takes_nothing_from_the_training_simulator():
    imports = {
        node.module for node in ast.walk(ast.parse(inspect.getsource(gamepad))) if isinstance(node, ast.ImportFrom)
    }
    assert {name for name in imports if name.startswith("squadsense")} == {"squadsense_models.ticks"}


def test_most_of_a_session_is_labelled_and_it_has_every_call():
    labels = [tick.label for tick in gamepad.gamepad_sessions(2, seed=0)]
    assert set(labels) == {None, *gamepad.CALLS}
    assert labels.count(None) < len(labels) / 3
