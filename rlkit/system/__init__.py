"""Every process-wide side effect, atomic files, and the machine."""
