"""Planners decide what to do after the opening.

Each is a module with `plan(executor, opening, chat) -> list[Claim]`, and `playbook` adds nothing.
"""

PLANNERS = ("playbook", "react", "replan", "workflow", "plan", "code", "team", "roundtable")
