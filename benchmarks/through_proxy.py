"""Play a task as a user's own program would, with the stock `openai` client, and score it through `mage serve`.

`--upstream` is a llama.cpp server, whose grammar keeps the player to the listed actions.
"""

import argparse
import json
import sys
import tempfile
from contextlib import closing

from figures import mean_of, print_table
from openai import OpenAI
from serve_support import Server

from mage.config.loading import load_recipe
from mage.envs.protocol import Task
from mage.envs.registry import make_environment
from mage.rollout.schedule import task_seed

EPISODES, START = 3, "I choose the "


def last_reward(client, environment, number, has_memory):
    task, user = Task(task_seed("test", number), "test"), {"user": f"user-{number}"} if has_memory else {}
    for episode_number in range(0 if has_memory else EPISODES - 1, EPISODES):
        episode = environment.start(task, EPISODES * number + episode_number)
        step, reward, messages = episode.opening, 0.0, [{"role": "system", "content": environment.rules}]
        while not step.ending:
            messages.append({"role": "user", "content": step.observation})
            grammar = f'root ::= "{START}" ({" | ".join(map(json.dumps, step.actions))})'
            reply = client.chat.completions.create(
                model="player", messages=messages, temperature=0, extra_body={"grammar": grammar}, **user
            )
            messages.append({"role": "assistant", "content": (text := reply.choices[0].message.content)})
            step = episode.step(text.removeprefix(START))
            reward += step.reward
        if episode_number < EPISODES - 1:
            ending = {"reward": reward, "messages": [{"role": "user", "content": step.observation}]}
            client.post("/episodes", body=user | ending, cast_to=object)
    return reward


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("environment")
    parser.add_argument("run")
    parser.add_argument("--upstream", required=True)
    parser.add_argument("--samples", type=int, default=48)
    asked = parser.parse_args()
    recipe = load_recipe(asked.environment)
    with tempfile.TemporaryDirectory() as folder, closing(make_environment(recipe.only_env, recipe.language)) as env:
        options = "--base-url", asked.upstream, "--store", f"{folder}/store.sqlite", "--port", 0
        with Server(sys.executable, "-m", "mage", "serve", asked.run, *options) as proxy:
            client = OpenAI(base_url=proxy.url, api_key="none")
            rows = [
                (name, mean_of((last_reward(client, env, number, has_memory) for number in range(asked.samples)), 2))
                for name, has_memory in (("No `user`, and so no memory", False), ("The trained writer's notes", True))
            ]
    print_table(["Through the proxy", f"Reward in episode {EPISODES}"], rows)


if __name__ == "__main__":
    main()
