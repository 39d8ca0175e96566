"""Set a trained writer beside memories that need no training, with one frozen player on the same test tasks.

Each rival has the player write for itself, in at most one call after each episode, as the writer does.
KEY=VALUE settings are for all of them.
`--tuning` is how many meta-episodes the `gepa` package may play, and 0 leaves it out.
"""

import json
from contextlib import redirect_stdout
from dataclasses import replace

from figures import arguments, last_reward, plus_minus, print_table, scored

from mage.agent.policy import Prompt, Request
from mage.config.loading import amend, load_recipe
from mage.evaluation.failures import last_rewards
from mage.evaluation.scores import paired_gain
from mage.launch.assembly import open_runner
from mage.launch.player import cached_player, without_a_writer
from mage.launch.policies import make_prompter
from mage.rollout.mix import resolve_mix
from mage.rollout.schedule import fixed_set

REFLECT = "Write a short note: what should you do next time, and why?"
CHEAT_SHEET = (
    "Rewrite your note as a short cheat sheet for the next episodes. Keep what still holds, correct what has changed, "
    "and add what this episode showed. Give only the cheat sheet."
)
NOTE_TOKENS, PROPOSAL_TOKENS, MINIBATCH = 48, 160, 4


def with_instruction(folder, instruction):
    folder.mkdir(parents=True, exist_ok=True)
    literal = json.dumps(instruction, ensure_ascii=False)
    (folder / "reflection.j2").write_text('{% include "context.j2" %}\n\n{{ ' + literal + " }}\n", encoding="utf-8")
    return {"prompts.folder": str(folder)}


class Tuning:
    """What `gepa` calls an adapter. Its one component is the instruction for a reflection."""

    propose_new_texts = None

    def __init__(self, runner, recipe, folder):
        self.runner, self.recipe, self.folder, self.player = runner, recipe, folder, cached_player(recipe)

    def evaluate(self, batch, candidate, capture_traces=False):
        from gepa import EvaluationBatch

        settings = amend(self.recipe, with_instruction(self.folder, candidate["reflection"])).agent
        runner = replace(self.runner, prompter=make_prompter(settings, self.runner.prompter.rules, self.recipe.model))
        played = runner.play(batch, self.player)
        scores = [reward or 0.0 for reward in last_rewards(played)]
        return EvaluationBatch(scores, scores, played if capture_traces else None)

    def make_reflective_dataset(self, candidate, eval_batch, components_to_update):
        def example(before, after):
            played = "\n".join(f"{turn.observation}\n> {turn.action}" for turn in before.transcript.turns)
            chosen, then = ", ".join(turn.action for turn in after.transcript.turns), after.transcript.last
            return {
                "Inputs": f"{played}\n{before.transcript.last}",
                "Generated Outputs": before.reflections[0].text,
                "Feedback": f"With this note, the player chose {chosen} and scored {after.reward:g}. {then}",
            }

        return {"reflection": [example(*meta.episodes[-2:]) for meta in eval_batch.trajectories if not meta.failure]}

    def propose(self, prompt):
        return self.player.answer([Request(Prompt("", prompt, PROPOSAL_TOKENS), 0)])[0].text


def tuned_instruction(environment, settings, folder, meta_episodes):
    import gepa

    recipe = without_a_writer(load_recipe(environment, settings))
    folder.mkdir(parents=True, exist_ok=True)
    with open_runner(recipe) as runner, (folder / "gepa.log").open("w") as log, redirect_stdout(log):
        mix, counted = resolve_mix(runner.environment, recipe.population), recipe.protocol.scored_episodes
        train, validation = (
            fixed_set(runner.environment, split, mix, [0], count, recipe.episodes, scored=counted)
            for split, count in (("train", meta_episodes), ("validation", max(MINIBATCH, meta_episodes // 5)))
        )
        tuning = Tuning(runner, recipe, folder)
        found = gepa.optimize(
            {"reflection": REFLECT},
            train,
            validation,
            adapter=tuning,
            reflection_lm=tuning.propose,
            reflection_minibatch_size=MINIBATCH,
            max_metric_calls=meta_episodes,
        )
    print(f"GEPA played {found.total_metric_calls} meta-episodes, and chose: {found.best_candidate['reflection']!r}")
    return found.best_candidate["reflection"]


def main():
    default_player = "HuggingFaceTB/SmolLM2-360M-Instruct"
    asked = arguments(__doc__, "environment", "run", player=default_player, samples=200, tuning=400)
    out = asked.out / asked.player.rpartition("/")[2]
    shared = {"player.model": asked.player, "eval.samples": asked.samples, "eval.controls": False} | asked.overrides
    writing = shared | {"memory.reflection_max_len": NOTE_TOKENS}
    rivals = {
        "Whole transcripts": shared | {"memory.mode": "history", "memory.budget": None, "memory.history_window": None},
        "Its own reflections": writing,
        "A running cheat sheet": writing | {"memory.history_window": 1} | with_instruction(out / "sheet", CHEAT_SHEET),
    }
    if asked.tuning:
        if not (best := out / "tuned").exists():
            with_instruction(best, tuned_instruction(asked.environment, writing, out / "tuning", asked.tuning))
        is_same = json.dumps(REFLECT) in (best / "reflection.j2").read_text("utf-8")
        rivals["Reflections tuned by GEPA"] = writing if is_same else writing | {"prompts.folder": str(best)}
    writer = scored(out / "writer", asked.environment, shared, asked.run)
    rows = [("The trained writer's notes", last_reward(writer), "")]
    for name, settings in rivals.items():
        rival = scored(out / f"rival-{[*rivals.values()].index(settings)}", asked.environment, settings)
        gain = paired_gain(writer["last_rewards"], rival["last_rewards"])
        rows.append((name, last_reward(rival), plus_minus(*gain.values(), 2)))
    print_table([f"{asked.player} has", "Reward", "The writer's gain"], rows)


if __name__ == "__main__":
    main()
