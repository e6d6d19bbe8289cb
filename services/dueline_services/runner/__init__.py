"""The runner runs activities and reports how they ended.

The runner's main process talks to the broker and never imports the user's code. Worker processes
run that code, so the broker connection survives an activity that crashes, hangs or holds the GIL.
"""
