# A recipe is optional: it is the place for settings of your own. Training derives all that it leaves out.
env:
  name: haggle.py:Haggle  # found beside this file
episodes: 3
