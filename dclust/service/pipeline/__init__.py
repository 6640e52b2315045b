"""A job as one list of stages, which `plan.py` builds, `budget.py` costs and `service/runner.py` runs."""
