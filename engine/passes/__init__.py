"""Functions from plan to plan. `engine/planner.py` has their order."""
