"""Prints the value of each line of a file. Modules are imported when a line names them."""

import importlib
import sys


class Modules(dict):
    def __missing__(self, name):
        try:
            return importlib.import_module(name)
        except ImportError:
            raise KeyError(name) from None


with open(sys.argv[2]) as questions:
    for question in questions.read().splitlines():
        try:
            answer = repr(eval(question, {}, Modules(x=float(sys.argv[1]))))
        except Exception as error:
            answer = repr(error)
        print(question, "->", answer)
