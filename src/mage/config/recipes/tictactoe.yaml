description: Tic-Tac-Toe with the starter model on a CPU. It learns to defend, and to exploit the opponents that it recognises.
env:
  name: tictactoe
  board: false
population:
  mix: {mcts-100: 5, pattern: 4, random: 1}  # search is what teaches it to defend
model:
  name: starter
memory:
  reflection_max_len: 16
warm_start:
  reflect_hook: false
  quotes: first
training:
  updates: 450
  groups: 18
  batch_size: 8
  overrun: 0
  optimizer: muon
  learning_rate: 0.006
  freeze_writer: true  # reward would have it drop the clues that the actor cannot use yet
loss:
  forecast: 0.5  # with none, play settles on one safe reply before the reflections are worth reading
  action_entropy: 0.25  # each opponent loses to only one or two lines of play
guard:
  every: 0
eval:
  mix: {pattern: 1}
