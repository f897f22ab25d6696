from rlkit.system.process import StopSignals

__all__ = ["StopSignals"]
