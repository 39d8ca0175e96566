"""Three small games behind OpenEnv's own server, at /number, /echo and /mcp. Needs the openenv package."""

import argparse

import uvicorn
from fastapi import FastAPI
from fastmcp import FastMCP
from openenv.core.env_server import Action, Environment, MCPEnvironment, Observation, State, create_fastapi_app
from openenv.core.env_server.mcp_types import CallToolAction, CallToolObservation


class Guess(Action):
    number: int


class Message(Action):
    message: str


class Hint(Observation):
    hint: str


class Number(Environment):
    SUPPORTS_CONCURRENT_SESSIONS = True
    state = State()

    def reset(self, seed=None, **_):
        self.secret = seed % 4
        return Hint(hint="Guess.", metadata={"secret": self.secret})

    def step(self, action, **_):
        if action.number < 0:
            raise ValueError("Too small.")
        won = action.number == self.secret
        return Hint(hint="Yes." if won else "No.", reward=float(won), done=won)


class Echo(Number):
    def step(self, action, **_):
        return Hint(hint=action.message)


class Adder(MCPEnvironment):
    state = State()

    def __init__(self):
        server = FastMCP("adder")

        @server.tool
        def add(a: int, b: int) -> int:
            """Add two numbers."""
            return a + b

        super().__init__(server)

    def reset(self, **_):
        return Observation()

    def _step_impl(self, action, **_):
        raise NotImplementedError


app = FastAPI()
app.get("/health")(lambda: "ok")
app.mount("/number", create_fastapi_app(Number, Guess, Hint, max_concurrent_envs=2))
app.mount("/echo", create_fastapi_app(Echo, Message, Hint))
app.mount("/mcp", create_fastapi_app(Adder, CallToolAction, CallToolObservation))

if __name__ == "__main__":
    parser = argparse.ArgumentParser()
    parser.add_argument("--host")
    parser.add_argument("--port", type=int)
    uvicorn.run(app, **vars(parser.parse_args()))
