"""An env that a Python program gives as a class or a factory, and not by a Gymnasium id."""
