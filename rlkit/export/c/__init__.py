"""This package writes a policy as C99. It needs NumPy alone. Each layer has its own C form in `networks/layers`."""
