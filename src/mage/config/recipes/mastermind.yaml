description: GEM's Mastermind as ORBIT tests it, with the starter model. One code lasts for 3 episodes of 3 guesses.
episodes: 3
env:
  name: gymnasium:gem:game:Mastermind-v0-random
  kwargs: {code_length: 3, num_numbers: 6, duplicate_numbers: false, max_turns: 3}
  max_turns: 3
  keep_task: true
model:
  name: starter
actions:
  max_tokens: 8
training:
  updates: 220
guard:
  every: 0
eval:
  samples: 500
  temperature: 0.4  # at 0 it repeats its likeliest guess, which GEM gives no pegs for at an episode's end
