"""Functions from plan to plan. `engine/physical/planner.py` has their order."""
