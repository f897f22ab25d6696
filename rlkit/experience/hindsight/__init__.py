"""Hindsight experience replay (HER; Andrychowicz et al., 2017)."""
