"""What programs in other languages rely on. `python -m tekhen.contracts` writes it to `schemas/`."""
