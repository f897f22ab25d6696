"""Small tasks from operations research and control, each with a textbook `reference` rule and a `naive` one.

Importing this package registers them with Gymnasium. rlkit does that itself for an id such as `Applied/Battery-v0`.
"""

from __future__ import annotations

import gymnasium as gym

_TASKS = {
    "Admission": "admission:Admission",
    "Battery": "battery:Battery",
    "BatteryBox": "battery:BatteryBox",
    "Fishery": "fishery:Fishery",
    "Inventory": "inventory:Inventory",
    "InventoryBox": "inventory:InventoryBox",
    "InventoryDiscrete": "inventory:InventoryDiscrete",
    "Maintenance": "maintenance:Maintenance",
    "Pricing": "pricing:Pricing",
    "Queues": "queues:Queues",
    "Regulator": "regulator:Regulator",
    "Scheduling": "scheduling:Scheduling",
    "SchedulingSequence": "scheduling:SchedulingSequence",
    "Tour": "tour:Tour",
}

for _name, _entry in _TASKS.items():
    gym.register(f"Applied/{_name}-v0", f"{__name__}.{_entry}")
