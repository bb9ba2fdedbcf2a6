"""The stages of dvc.yaml, each entered at its stage.py. `check` reads the others' settings."""
