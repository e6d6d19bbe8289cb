"""The runner runs activities and reports how they ended.

Its first process talks to the broker and never imports the user's code. Workers, its children, run
that code. So the broker connection outlives any crash, hang or hogging of the interpreter.
"""
