# One agent for four tasks, scored on two more that it never trains on: mage train small_tasks.yaml
envs:
  - small_tasks.py:Lockers
  - small_tasks.py:Platform
  - small_tasks.py:Barista
  - small_tasks.py:Witnesses
  - {name: small_tasks.py:Passwords, weight: 0}
  - {name: small_tasks.py:Wells, weight: 0}
